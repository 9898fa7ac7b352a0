//! Parses a distribution such as `normal(5, 1)`, `histogram(1: 90, 2..4: 10)` or `histogram(measured.csv)`.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use statrs::distribution::{Exp, LogNormal, Normal, Triangular, Uniform, Weibull};
use tickwright_core::csv_reader::{CsvTable, normalize_header};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;

use super::units::{TimeUnit, split_unit};
use crate::tasks::distribution::{Bin, Distribution};

const SIGNATURES: &str = "uniform(low, high), normal(mean, deviation), lognormal(mean, deviation), exponential(mean), \
                          weibull(shape, scale), triangular(low, mode, high) and histogram(value: count, low..high: count)";

/// Converts a number, with its unit if it has one, to the unit of the results.
type TimeConverter<'a> = &'a dyn Fn(Time, Option<TimeUnit>, &Span) -> Result<Time>;

pub(super) struct ParsedDistribution {
    pub distribution: Distribution,
    /// The minimum and maximum, if the distribution is bounded.
    pub support: Option<(Time, Time)>,
    pub file: Option<PathBuf>,
}

/// Splits `1..8 ~ normal(5, 1)` into its range and its distribution. Either may be absent.
pub(super) fn split_distribution(span: &Span) -> (Option<Span>, Option<Span>) {
    let text = span.text();
    match text.find('~') {
        Some(at) => {
            let range = Some(span.slice(0..at).trimmed()).filter(|range| !range.text().is_empty());
            (range, Some(span.slice(at + 1..text.len()).trimmed()))
        }
        None if text.starts_with(char::is_alphabetic) && text.ends_with(')') => (None, Some(span.clone())),
        None => (Some(span.clone()), None),
    }
}

pub(super) fn parse_distribution(
    span: &Span,
    directory: &Path,
    convert_time: TimeConverter,
) -> Result<ParsedDistribution> {
    let make_error = |message: &str| span.error(message).help(format!("the distributions are {SIGNATURES}"));
    let call = span.text().strip_suffix(')').and_then(|text| text.split_once('('));
    let (name, arguments) = call.ok_or_else(|| make_error("expected a distribution"))?;
    let parse_number = |text: &str| {
        let number = Time::parse(text.trim()).filter(|number| *number >= Time::ZERO);
        number.ok_or_else(|| span.error(format!("expected a non-negative number, not `{}`", text.trim())))
    };
    let parse_time = |text: &str| {
        let (digits, unit) = split_unit(text.trim());
        convert_time(parse_number(digits)?, unit, span)
    };
    let name = name.trim().to_lowercase();
    if name == "histogram" && !arguments.contains(':') {
        let path = directory.join(arguments.trim());
        let bins = read_histogram_file(&path, convert_time).map_err(|error| error.with_span(span))?;
        return Ok(ParsedDistribution { file: Some(path), ..build_histogram(bins, span)? });
    } else if name == "histogram" {
        let parse_bin = |text: &str| {
            let (range, count) = text.split_once(':').ok_or_else(|| make_error("expected `value: count`"))?;
            let (low, high) = range.split_once("..").unwrap_or((range, range));
            Ok((parse_time(low)?, parse_time(high)?, parse_number(count)?.to_f64()))
        };
        return build_histogram(arguments.split(',').map(parse_bin).collect::<Result<_>>()?, span);
    }
    let texts = arguments.split(',').collect_vec();
    let times: Vec<Time> = texts.iter().map(|text| parse_time(text)).try_collect()?;
    let distribution = match (&*name, &times.iter().map(Time::to_f64).collect_vec()[..]) {
        ("uniform", &[low, high]) => Uniform::new(low, high).ok().map(Distribution::Uniform),
        ("normal", &[mean, deviation]) => Normal::new(mean, deviation).ok().map(Distribution::Normal),
        ("lognormal", &[mean, deviation]) => {
            let variance = (deviation / mean).powi(2).ln_1p();
            LogNormal::new(mean.ln() - variance / 2.0, variance.sqrt())
                .ok()
                .filter(|_| mean > 0.0)
                .map(Distribution::LogNormal)
        }
        ("exponential", &[mean]) => Exp::new(mean.recip()).ok().filter(|_| mean > 0.0).map(Distribution::Exponential),
        ("weibull", &[_, scale]) => {
            Weibull::new(parse_number(texts[0])?.to_f64(), scale).ok().map(Distribution::Weibull)
        }
        ("triangular", &[low, mode, high]) => Triangular::new(low, high, mode).ok().map(Distribution::Triangular),
        _ => return Err(make_error(&format!("there is no distribution `{name}` with {} parameters", times.len()))),
    };
    let distribution = distribution.ok_or_else(|| make_error(&format!("invalid parameters for `{name}`")))?;
    let is_bounded = matches!(distribution, Distribution::Uniform(_) | Distribution::Triangular(_));
    let support = is_bounded.then(|| (times[0].clone(), times[times.len() - 1].clone()));
    Ok(ParsedDistribution { distribution, support, file: None })
}

/// Reads one measurement a row, `value,count`, or `low,high,count`. The header is optional, and may give a unit.
fn read_histogram_file(path: &Path, convert_time: TimeConverter) -> Result<Vec<(Time, Time, f64)>> {
    let is_count = |name: &str| ["count", "weight", "frequency", "probability"].contains(&&*normalize_header(name));
    let mut table = CsvTable::read(path, is_count)?;
    let width = table.header.fields.len();
    let has_header = matches!(table.try_parse_number(&table.header.fields[0].span), Ok(None));
    // Without this check, `sample,time` would be read as `value,count`.
    if width > 3 || width > 1 && !is_count(table.header.fields[width - 1].text()) {
        return Err(table.header.span.error("expected one column, or the header `value,count` or `low,high,count`"));
    } else if !has_header {
        table.rows.insert(0, table.header.clone());
    }
    let unit = split_unit(table.header.fields[0].text()).1;
    let mut bins = Vec::new();
    for row in &table.rows {
        let read_time = |index: usize| convert_time(table.parse_number(&row.fields[index])?, unit, &row.span);
        let count = if width == 1 { 1.0 } else { table.parse_number(&row.fields[width - 1])?.to_f64() };
        bins.push((read_time(0)?, read_time(width.saturating_sub(2))?, count));
    }
    Ok(bins)
}

fn build_histogram(mut bins: Vec<(Time, Time, f64)>, span: &Span) -> Result<ParsedDistribution> {
    if let Some((low, high, count)) =
        bins.iter().find(|(low, high, count)| *low < Time::ZERO || low > high || *count < 0.0)
    {
        return Err(span.error(format!("invalid histogram bin {low}..{high} with the count {count}")));
    }
    bins.retain(|(_, _, count)| *count > 0.0);
    let support = bins.iter().map(|bin| &bin.0).min().cloned().zip(bins.iter().map(|bin| &bin.1).max().cloned());
    if support.is_none() {
        return Err(span.error("this histogram has no positive count"));
    }
    let (total, mut sum) = (bins.iter().map(|bin| bin.2).sum::<f64>(), 0.0);
    let bins = bins.iter().map(|(low, high, count)| {
        sum += count;
        Bin { low: low.to_f64(), high: high.to_f64(), cumulative: sum / total }
    });
    Ok(ParsedDistribution { distribution: Distribution::Histogram(bins.collect()), support, file: None })
}
