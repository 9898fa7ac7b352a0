//! The points of a sweep: every combination of the parameters that are lists, the last varying fastest.

use std::collections::HashSet;

use tickwright_core::config::{ConfigTable, ConfigValue, Value};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::table::Cell;

const MAX_POINTS: usize = 100_000;

pub(crate) struct Sweep {
    /// Where a missing parameter is reported.
    span: Span,
    parameters: Vec<Parameter>,
    pub count: usize,
}

struct Parameter {
    name: Span,
    swept: bool,
    values: Vec<ConfigValue>,
}

impl Sweep {
    pub(crate) fn new(given: ConfigTable) -> Result<Sweep> {
        let mut sweep = Sweep { span: given.span, parameters: Vec::new(), count: 1 };
        for (name, value) in given.entries {
            let swept = matches!(value.value, Value::List(_));
            let values = value.into_list();
            if values.is_empty() {
                return Err(name.error(format!("`{}` is swept over no values", name.text())));
            }
            let mut seen = HashSet::new();
            if let Some(duplicate) = values.iter().find(|value| !seen.insert(convert_to_cell(value).to_string())) {
                return Err(duplicate.span.error(format!("`{}` is swept over this value twice", name.text())));
            }
            sweep.count = sweep.count.saturating_mul(values.len());
            if sweep.count > MAX_POINTS {
                let error = name.error(format!("the sweep has more than {MAX_POINTS} points"));
                return Err(error.help("every combination of the lists is a point; shorten them or split the scenario"));
            }
            sweep.parameters.push(Parameter { name, swept, values });
        }
        Ok(sweep)
    }

    /// The names of the swept parameters.
    pub(crate) fn column_names(&self) -> Vec<String> {
        let swept = self.parameters.iter().filter(|parameter| parameter.swept);
        swept.map(|parameter| parameter.name.text().to_owned()).collect()
    }

    /// The values of the swept parameters at a point.
    pub(crate) fn to_cells(&self, point: usize) -> Vec<Cell> {
        self.iter_point(point)
            .filter(|(parameter, _)| parameter.swept)
            .map(|(_, value)| convert_to_cell(value))
            .collect()
    }

    /// All the parameters at a point.
    pub(crate) fn to_config(&self, point: usize) -> ConfigTable {
        let entries = self.iter_point(point).map(|(parameter, value)| (parameter.name.clone(), value.clone()));
        ConfigTable::new(self.span.clone(), entries.collect())
    }

    /// Such as `loss = 0.2, window = 4`. Empty if nothing is swept.
    pub(crate) fn describe_point(&self, point: usize) -> String {
        let swept = self.iter_point(point).filter(|(parameter, _)| parameter.swept);
        itertools::join(swept.map(|(parameter, value)| format!("{} = {value}", parameter.name.text())), ", ")
    }

    /// Returns the swept parameter `name` as an axis of the grid of points.
    pub(crate) fn find_axis(&self, name: &Span) -> Result<Axis> {
        self.list_axes().into_iter().find(|axis| axis.name == name.text()).ok_or_else(|| {
            name.error(format!("`{}` is not swept", name.text()))
                .suggest(name.text(), self.column_names())
                .help("under `[parameters]`, give it a list of values")
        })
    }

    pub(crate) fn list_axes(&self) -> Vec<Axis> {
        let mut stride = self.count;
        let axes = self.parameters.iter().filter_map(|parameter| {
            stride /= parameter.values.len();
            let values = parameter.values.iter().map(convert_to_cell).collect();
            parameter.swept.then(|| Axis { name: parameter.name.text().to_owned(), values, stride })
        });
        axes.collect()
    }

    fn iter_point(&self, point: usize) -> impl Iterator<Item = (&Parameter, &ConfigValue)> {
        let mut stride = self.count;
        self.parameters.iter().map(move |parameter| {
            stride /= parameter.values.len();
            (parameter, &parameter.values[point / stride % parameter.values.len()])
        })
    }
}

/// A swept parameter.
pub(crate) struct Axis {
    pub name: String,
    pub values: Vec<Cell>,
    stride: usize,
}

impl Axis {
    /// Returns the index of its value at `point`.
    pub(crate) fn get_index(&self, point: usize) -> usize {
        point / self.stride % self.values.len()
    }

    /// Returns the point that differs from `point` only in having the value at `index`.
    pub(crate) fn move_point(&self, point: usize, index: usize) -> usize {
        point - self.get_index(point) * self.stride + index * self.stride
    }

    /// Returns the indices and values in increasing order, or `None` if a value is not a number.
    pub(crate) fn sort_numbers(&self) -> Option<Vec<(usize, f64)>> {
        let numbers = self.values.iter().enumerate().map(|(index, value)| Some((index, value.to_f64()?)));
        let mut numbers: Vec<(usize, f64)> = numbers.collect::<Option<_>>()?;
        numbers.sort_by(|a, b| a.1.total_cmp(&b.1));
        Some(numbers)
    }
}

pub(super) fn convert_to_cell(value: &ConfigValue) -> Cell {
    match value.value {
        Value::Bool(flag) => flag.into(),
        Value::Number if let Ok(number) = value.to_number() => number.into(),
        _ => value.to_string().into(),
    }
}
