//! The operators whose meaning is built in. The prelude names them: `[special (if)]`, `[special (add)]`.

use strum::EnumString;

use super::meta::MetaOperation;
use super::operation::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Hook {
    True,
    False,
    If,
    Equal,
    NotEqual,
    /// `_:: S`, which tests the reduced argument.
    #[strum(disabled)]
    SortTest(super::signature::SortId),
    /// The connectives are computed on `true` and `false`. The prelude's equations deal with other arguments.
    And,
    Or,
    Xor,
    Not,
    Implies,
    Zero,
    Successor,
    /// The `-_` of integers and ratios.
    Negate,
    /// The `_/_` of ratios.
    Fraction,
    /// Constants that represent a family of literals, and fix its position in the term order.
    Floats,
    Strings,
    Qids,
    /// Constructors that operations return.
    NotFound,
    DecimalFloat,
    /// Adds the length of a list to a number. Its first equation, which takes one element, determines the sort of the
    /// elements counted.
    Count,
    Random,
    Counter,
    Now,
    After,
    Cancel,
    Observe,
    /// The operators of DATA.
    DataSize,
    DataRow,
    DataSample,
    /// The `{_}` of timed modules.
    GlobalSystem,
    ModelCheck,
    SatSolve,
    #[strum(disabled)]
    Meta(MetaOperation),
    #[strum(disabled)]
    Draw(Distribution),
    #[strum(disabled)]
    Compute(Operation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub enum Distribution {
    Bernoulli,
    UniformInt,
    Uniform,
    Exponential,
    Normal,
    LogNormal,
    Gamma,
    Weibull,
    Pareto,
    Triangular,
    Poisson,
    Geometric,
}

impl Hook {
    pub fn from_name(name: &str) -> Option<Hook> {
        name.parse()
            .or_else(|_| name.parse().map(Hook::Compute))
            .or_else(|_| name.parse().map(Hook::Draw))
            .ok()
            .or_else(|| MetaOperation::from_name(name).map(Hook::Meta))
    }
}
