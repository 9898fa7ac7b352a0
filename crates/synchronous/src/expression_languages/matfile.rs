//! Reads level 5 MAT files, and the arrays in that format that models hold.

use std::io::Read;

use super::value::{Array, MAX_ELEMENTS, Type, Value, count_elements};

const MAX_BYTES: u64 = 1 << 28;
const MAX_DEPTH: usize = 64;

const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;

pub(crate) type Variables = Vec<(String, Value)>;

/// The variables of a file, without those that are objects, sparse, complex or too large.
pub(crate) fn read_mat_file(bytes: &[u8]) -> Result<Variables, String> {
    match bytes.get(124..128) {
        Some(b"\0\x01IM") => Ok(parse_variables(&bytes[128..], 0)),
        _ => Err("it is not a MAT file of version 5 to 7; save it with -v7".to_owned()),
    }
}

/// The values of an array that is stored in a model, where it has a short header.
pub(crate) fn read_embedded_values(bytes: &[u8]) -> Vec<Value> {
    parse_variables(bytes.get(8..).unwrap_or_default(), 0).into_iter().map(|(_, value)| value).collect()
}

/// The variables of a model's own workspace: a MAT file, or an array of structures with a name and a value.
pub(crate) fn read_workspace(bytes: &[u8]) -> Variables {
    let entry = |entry: Value| match (entry.get_field("Name")?, entry.get_field("Value")?) {
        (Value::Text(name), value) => Some((name.clone(), value.clone())),
        _ => None,
    };
    read_mat_file(bytes).unwrap_or_else(|_| {
        read_embedded_values(bytes).into_iter().take(1).flat_map(Value::into_items).filter_map(entry).collect()
    })
}

/// The type and the content of each element.
fn split_elements(mut bytes: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let (kind, start, length) = match word(0)? {
            small if small >> 16 != 0 => (small & 0xffff, 4, small as usize >> 16),
            kind => (kind, 8, word(4)? as usize),
        };
        let content = bytes.get(start..start + length)?;
        let end = if kind == COMPRESSED { start + length } else { (start + length).next_multiple_of(8) };
        bytes = bytes.get(end..).unwrap_or_default();
        Some((kind, content))
    })
}

fn parse_variables(bytes: &[u8], depth: usize) -> Variables {
    let read = |(kind, content): (u32, &[u8])| match kind {
        COMPRESSED if depth == 0 => {
            let mut decompressed = Vec::new();
            flate2::read::ZlibDecoder::new(content).take(MAX_BYTES).read_to_end(&mut decompressed).ok()?;
            parse_variables(&decompressed, 1).pop()
        }
        MATRIX => parse_matrix(content, depth),
        _ => None,
    };
    split_elements(bytes).filter_map(read).collect()
}

fn parse_numbers((kind, content): (u32, &[u8])) -> Option<Vec<f64>> {
    macro_rules! all {
        ($number:ty) => {
            content.as_chunks().0.iter().map(|bytes| <$number>::from_le_bytes(*bytes) as f64).collect()
        };
    }
    Some(match kind {
        _ if content.len() > MAX_ELEMENTS * 8 => return None,
        1 => all!(i8),
        2 | 16 => all!(u8),
        3 => all!(i16),
        4 | 17 => all!(u16),
        5 => all!(i32),
        6 => all!(u32),
        7 => all!(f32),
        9 => all!(f64),
        12 => all!(i64),
        13 => all!(u64),
        _ => return None,
    })
}

fn parse_matrix(bytes: &[u8], depth: usize) -> Option<(String, Value)> {
    const OPAQUE: u8 = 17;
    let mut parts = split_elements(bytes);
    let &[class, flags, ..] = parts.next().filter(|_| depth < MAX_DEPTH)?.1 else { return None };
    let inner = |(_, content): (u32, &[u8])| parse_matrix(content, depth + 1).map(|(_, value)| value);
    let item = |part| inner(part).unwrap_or(Value::List(Vec::new()));
    if class == OPAQUE {
        // Only the store of all objects is of use: it is a cell array of the values of their properties.
        return parts.last().and_then(inner).filter(|it| matches!(it, Value::List(_))).map(|it| (String::new(), it));
    }
    let shape: Vec<usize> = parse_numbers(parts.next()?)?.into_iter().map(|size| size as usize).collect();
    let name = String::from_utf8_lossy(parts.next()?.1).into_owned();
    let length = count_elements(&shape).ok()?;
    let value = match class {
        1 => Value::List(parts.map(item).collect()),
        2 => {
            let width = (*parse_numbers(parts.next()?)?.first()? as usize).max(1);
            let names = parts.next()?.1.chunks(width).map(|it| String::from_utf8_lossy(it).replace('\0', ""));
            let names: Vec<String> = names.collect();
            let mut record = || Value::Record(names.iter().cloned().zip(parts.by_ref().map(item)).collect());
            if length == 1 { record() } else { Value::List((0..length).map(|_| record()).collect()) }
        }
        4 => Value::Text(
            parse_numbers(parts.next()?)?.into_iter().filter_map(|code| char::from_u32(code as u32)).collect(),
        ),
        6..=13 if flags & 8 == 0 => {
            let names = ["double", "single", "int8", "uint8", "int16", "uint16", "int32", "uint32"];
            let kind = match class {
                _ if flags & 2 != 0 => Type::Boolean,
                6 => Type::Untyped,
                _ => Type::from_name(names[usize::from(class) - 6])?,
            };
            let items = parse_numbers(parts.next()?).filter(|items| items.len() == length)?;
            Array::new(shape, kind, items.into_iter().map(Into::into).collect()).into()
        }
        _ => return None,
    };
    Some((name, value))
}
