//! The built-in operators of META-LEVEL and LEXICAL, which the layer above the engine computes.

/// Each is named as its operator is, in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum MetaOperation {
    UpTerm,
    DownTerm,
    Tokenize,
    PrintTokens,
    /// `modelCheck` of STRATEGY-MODEL-CHECKER.
    StrategyModelCheck,
    /// Any operator that is declared so that modules load, and whose call is an error.
    Unsupported,
    #[strum(disabled)]
    Ascent(Ascent),
    #[strum(disabled)]
    Descent(Descent),
}

/// The functions that represent a named unit, or one part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Ascent {
    UpModule,
    UpImports,
    UpSorts,
    UpSubsortDecls,
    UpOpDecls,
    UpMbs,
    UpEqs,
    UpRls,
    UpStratDecls,
    UpSds,
    UpView,
}

/// The functions whose first argument represents a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Descent {
    MetaReduce,
    MetaNormalize,
    MetaRewrite,
    MetaFrewrite,
    MetaApply,
    MetaXapply,
    MetaMatch,
    MetaXmatch,
    MetaSearch,
    MetaSearchPath,
    MetaSrewrite,
    MetaParse,
    MetaPrettyPrint,
    MetaPrintToString,
    MetaParseStrategy,
    MetaPrettyPrintStrategy,
    SortLeq,
    SameKind,
    LesserSorts,
    GlbSorts,
    LeastSort,
    CompleteName,
    GetKind,
    GetKinds,
    MaximalSorts,
    MinimalSorts,
    MaximalAritySet,
    WellFormed,
    #[strum(disabled)]
    Timed(TimedDescent),
}

/// The descent functions of TIMED-META-LEVEL. One variant serves the operators that differ only in their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum TimedDescent {
    TimedMetaRewrite,
    TimedMetaSearch,
    FindEarliest,
    FindLatest,
    TimedDiamond,
    TimedUntil,
    TimedUntilStable,
    TimedModelCheck,
}

impl MetaOperation {
    pub fn from_name(name: &str) -> Option<MetaOperation> {
        let ascent = |_| name.parse().map(MetaOperation::Ascent);
        let descent = |_| name.parse().or_else(|_| name.parse().map(Descent::Timed)).map(MetaOperation::Descent);
        name.parse().or_else(ascent).or_else(descent).ok()
    }
}
