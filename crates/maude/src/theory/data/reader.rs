//! Reads numeric columns of a CSV file in bounded memory. Each chunk is parsed as a table under the file's header.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use tickwright_core::csv_reader::{CsvTable, Field, LazyRows, Row, normalize_header};
use tickwright_core::diagnostic::{Error, Result, Span, strip_ansi_escapes};
use tickwright_core::limits::Limits;

const CHUNK_BYTES: u64 = 1 << 20;
const TOTAL_LABELS: [&str; 5] = ["total", "grandtotal", "sum", "average", "mean"];

type RowVisitor<'a> = &'a mut dyn FnMut(&[f64]) -> Result<()>;

/// Calls `visit` with the numbers under `headers` in each row. The header `None` stands for the file's only column.
pub(super) fn read_rows(path: &Path, headers: &[Option<Span>], limits: &Limits, visit: RowVisitor) -> Result<()> {
    let convert_error = |cause| Error::input(format!("cannot read {}: {cause}", path.display()));
    let mut file = BufReader::new(File::open(path).map_err(convert_error)?);
    let mut parser = ChunkParser { headers, preamble: None, has_ended: false, last_row: None };
    let mut chunk = read_chunk(&mut file).map_err(convert_error)?;
    // Zero bytes mean UTF-16, which cannot be split at the byte of a newline.
    if file.fill_buf().map_err(convert_error)?.is_empty() || chunk.contains(&0) {
        parser.parse_chunk(&Span::read(path)?, visit)?;
        return parser.reject_total_row();
    }
    let mut line_count = 0usize;
    while !chunk.is_empty() {
        limits.check_interrupt()?;
        let (preamble, text) = (parser.preamble.clone().unwrap_or_default(), String::from_utf8_lossy(&chunk));
        let create_span = |padding: usize| {
            Span::from_file_contents(
                path,
                format!("{preamble}{}{text}", "\n".repeat(padding)).into(),
                strip_ansi_escapes,
            )
        };
        let mut retry = parser.clone();
        if let Err(error) = parser.parse_chunk(&create_span(0), visit) {
            // Blank lines in place of the earlier chunks give the error its line number.
            let padded = create_span(line_count.saturating_sub(preamble.lines().count()));
            return retry.parse_chunk(&padded, visit).and(Err(error));
        }
        line_count += text.matches('\n').count();
        chunk = read_chunk(&mut file).map_err(convert_error)?;
    }
    parser.reject_total_row()
}

/// Reads about `CHUNK_BYTES`, up to a newline outside quotes.
fn read_chunk(file: &mut impl BufRead) -> std::io::Result<Vec<u8>> {
    let mut chunk = Vec::new();
    file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
    let (mut scanned_len, mut quote_count) = (0, 0);
    while file.read_until(b'\n', &mut chunk)? > 0 {
        quote_count += chunk[scanned_len..].iter().filter(|byte| **byte == b'"').count();
        scanned_len = chunk.len();
        if quote_count % 2 == 0 {
            break;
        }
    }
    Ok(chunk)
}

#[derive(Clone)]
struct ChunkParser<'a> {
    headers: &'a [Option<Span>],
    /// The text up to the end of the header row, once the first chunk is parsed.
    preamble: Option<String>,
    /// A row had no value in the selected columns, which is valid only if they are shorter than other columns.
    has_ended: bool,
    /// The last row that had values.
    last_row: Option<Row>,
}

impl ChunkParser<'_> {
    fn parse_chunk(&mut self, text: &Span, visit: RowVisitor) -> Result<()> {
        let names: Vec<String> = self.headers.iter().flatten().map(|header| normalize_header(header.text())).collect();
        let table = CsvTable::scan(text, |name| names.contains(&normalize_header(name)))?;
        let columns =
            self.headers.iter().map(|header| find_column(&table, header.as_ref())).collect::<Result<Vec<_>>>()?;
        self.preamble
            .get_or_insert_with(|| format!("{}\n", text.source().text[..table.header.span.range().end].trim_end()));
        let mut numbers = Vec::new();
        for row in table.rows.iter() {
            if columns.iter().all(|column| row.get(*column).is_none()) {
                self.has_ended = true;
                continue;
            }
            if self.has_ended {
                let error = row.span.error("a value is missing above this row");
                return Err(error.help("fill in the empty cell, or remove its row"));
            }
            numbers.clear();
            for column in &columns {
                numbers.push(parse_float(&table, &row.fields[*column])?);
            }
            visit(&numbers).map_err(|error| error.with_span(&row.span))?;
            self.last_row = Some(row);
        }
        Ok(())
    }

    /// A spreadsheet's closing total would be sampled as if it were a measurement.
    fn reject_total_row(&self) -> Result<()> {
        let mut fields = self.last_row.iter().flat_map(|row| &row.fields);
        fields.find(|field| TOTAL_LABELS.contains(&normalize_header(field.text()).as_str())).map_or(Ok(()), |field| {
            let (file, label) = (&field.span.source().name, field.text());
            Err(Error::input(format!("the last row of {file} is labelled `{label}`, so it is not data"))
                .help("remove that row"))
        })
    }
}

fn find_column(table: &CsvTable<LazyRows>, header: Option<&Span>) -> Result<usize> {
    let names: Vec<&str> = table.header.fields.iter().map(Field::text).collect();
    let listed = format!("the columns of {} are {}", table.header.span.source().name, names.join(", "));
    match (header, &table.header.fields[..]) {
        (Some(header), _) => table.find_column(header.text())?.ok_or_else(|| {
            header.error(format!("there is no column `{}`", header.text())).suggest(header.text(), &names).help(listed)
        }),
        (None, [only]) if matches!(table.try_parse_number(&only.span), Ok(None)) => Ok(0),
        (None, [only]) => {
            Err(only.span.error("the file has no header row").help("add a first line that names the column"))
        }
        (None, _) => {
            Err(table.header.span.error("the file has several columns").help("select one with `column = \"NAME\"`"))
        }
    }
}

fn parse_float(table: &CsvTable<LazyRows>, field: &Field) -> Result<f64> {
    let text = field.text();
    // Only a point before exactly three digits may be a thousands separator.
    let is_unambiguous = text.rsplit_once('.').is_none_or(|(_, fraction)| fraction.len() != 3);
    let number = match text.parse::<f64>() {
        Ok(number) if is_unambiguous => number,
        _ => table.parse_number(field)?.to_f64(),
    };
    if number.is_finite() {
        Ok(number)
    } else {
        Err(field.span.error(format!("expected a finite number, not `{text}`")))
    }
}
