//! Python values as TOML, and tables as Python values.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyList, PyMapping, PyString};
use tickwright_core::table::{Cell, Table};
use tickwright_core::time::Time;
use toml::Value;

/// Bounds the recursion on cyclic containers. No valid scenario is nested deeper.
const MAX_DEPTH: usize = 32;

/// A key whose value is `None` is left out.
pub(crate) fn to_toml_table(mapping: &Bound<PyMapping>, depth: usize) -> PyResult<toml::Table> {
    let items: Vec<(String, Bound<PyAny>)> = mapping.items()?.extract()?;
    let items = items.into_iter().filter(|(_, value)| !value.is_none());
    items.map(|(key, value)| Ok((key, to_toml(&value, depth + 1)?))).collect()
}

fn to_toml(value: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    if depth > MAX_DEPTH {
        return Err(PyTypeError::new_err("the scenario is nested too deeply"));
    }
    Ok(if let Ok(mapping) = value.cast::<PyMapping>() {
        Value::Table(to_toml_table(mapping, depth)?)
    } else if value.hasattr("tolist")? {
        // An array or a scalar of NumPy or pandas.
        to_toml(&value.call_method0("tolist")?, depth + 1)?
    } else if let Ok(flag) = value.cast::<PyBool>() {
        Value::Boolean(flag.is_true())
    } else if let Ok(integer) = value.extract() {
        Value::Integer(integer)
    } else if value.is_instance_of::<PyString>() || value.hasattr("denominator")? {
        // A fraction or a large integer stays exact as text.
        Value::String(value.to_string())
    } else if let Ok(float) = value.extract() {
        Value::Float(float)
    } else if let Ok(path) = value.extract::<PathBuf>() {
        Value::String(path.display().to_string())
    } else if let Ok(items) = value.try_iter() {
        Value::Array(items.map(|item| to_toml(&item?, depth + 1)).collect::<PyResult<_>>()?)
    } else {
        return Err(PyTypeError::new_err(format!("a scenario cannot hold {}", value.repr()?)));
    })
}

pub(crate) fn to_columns<'py>(py: Python<'py>, table: &Table) -> PyResult<Bound<'py, PyDict>> {
    let columns = PyDict::new(py);
    for (index, name) in table.columns.iter().enumerate() {
        let cells = table.rows.iter().map(|row| to_python(py, &row[index]));
        columns.set_item(name, PyList::new(py, cells.collect::<PyResult<Vec<_>>>()?)?)?;
    }
    Ok(columns)
}

fn to_python<'py>(py: Python<'py>, cell: &Cell) -> PyResult<Bound<'py, PyAny>> {
    match cell {
        Cell::Bool(flag) => flag.into_bound_py_any(py),
        Cell::Text(text) => text.into_bound_py_any(py),
        Cell::Exact(Time::Integer(whole)) => whole.into_bound_py_any(py),
        Cell::Exact(Time::Ratio(ratio)) if ratio.is_int() => py.get_type::<PyInt>().call1((cell.to_string(),)),
        _ => cell.to_f64().into_bound_py_any(py),
    }
}
