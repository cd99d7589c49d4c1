//! The tasks of `--each` and `--array`: every combination of their sources' rows.

use std::ffi::OsString;
use std::iter::{empty, once};
use std::sync::Arc;

use super::arguments::Arguments;
use super::lines::refuse;
use super::placeholders::Scope;
use super::script::ScriptGuard;
use super::source::{Items, Known, Origin, Source};
use super::table::{Format, Heading, Table};
use super::{Contents, Item, Row, columns};
use crate::failure::Failure;
use crate::settings::TaskOptions;
use crate::settings::values::{ArrayNumbers, ValueSource};

/// A source of which no more has been read than its first row.
enum Opened {
    File(Table, Box<Origin>),
    Words(Table),
    Numbers(ArrayNumbers),
}

pub(super) fn open(
    sources: &[ValueSource],
    options: &TaskOptions,
    argv: &[OsString],
) -> Result<Contents, Failure> {
    let format = Format {
        separator: options.colsep.as_deref().map(columns::separator).transpose()?,
        has_header: options.header,
        ends_in_nul: options.null,
    };
    let mut opened = Vec::new();
    for source in sources {
        opened.push(Opened::new(source, format)?);
    }
    if format.has_columns() && opened.iter().any(Opened::lacks_first_row) {
        // There is no task, and no column for the arguments to be checked against.
        return Ok(contents(Arguments::ending_in_value(&argv[1..]), nothing()));
    }

    let headings = Vec::from_iter(opened.iter().map(Opened::heading));
    let scope = Scope::new(&headings, format);
    let arguments = Arguments::parse(argv, options.replace.as_deref(), &scope)?;

    let mut rows = None;
    let mut first_column = 0;
    for (mut source, heading) in opened.into_iter().zip(&headings) {
        let columns = first_column..first_column + heading.width();
        first_column = columns.end;
        if let Opened::File(table, _) = &mut source {
            table.warn_of_empty_values(
                columns.clone().map(|column| arguments.use_column(column)).collect(),
            );
        }
        let guard = arguments.guard.for_columns(columns);
        rows = Some(match rows {
            None => source.read_as_first(guard)?,
            Some(earlier) => combine(earlier, source.read_whole(guard)?)?,
        });
    }
    Ok(contents(arguments, rows.unwrap_or_else(nothing)))
}

impl Opened {
    fn new(source: &ValueSource, format: Format) -> Result<Self, Failure> {
        Ok(match source {
            ValueSource::File(path) => {
                let origin = Origin::open(path)?;
                Self::File(Table::read(&origin, format)?, Box::new(origin))
            }
            ValueSource::Words(words) => Self::Words(Table::of_words(words, format)?),
            ValueSource::Numbers(numbers) => Self::Numbers(numbers.clone()),
        })
    }

    fn lacks_first_row(&self) -> bool {
        !matches!(self, Self::Numbers(_)) && self.heading().first_row.is_none()
    }

    fn heading(&self) -> Heading {
        match self {
            Self::File(table, _) | Self::Words(table) => table.heading.clone(),
            Self::Numbers(_) => Heading { name: "--array".into(), first_row: None },
        }
    }

    /// The first source is gone through only once, so a pipe need not have ended.
    fn read_as_first(self, guard: ScriptGuard) -> Result<Source<Row>, Failure> {
        match self {
            Self::File(table, origin) if origin.is_pipe() => {
                Ok(Source::Piped(guarded(table, guard)))
            }
            other => other.read_whole(guard).map(Source::Known),
        }
    }

    fn read_whole(self, guard: ScriptGuard) -> Result<Known<Row>, Failure> {
        match self {
            Self::File(table, origin) => origin.copy(guarded(table, guard)),
            Self::Words(table) => Known::copy_of(guarded(table, guard)),
            // No shell takes a digit for code.
            Self::Numbers(numbers) => Ok(Known::new(numbers.count(), move || {
                Box::new(numbers.clone().each().map(|number| Ok(vec![number.into()])))
            })),
        }
    }
}

fn guarded(table: Table, guard: ScriptGuard) -> Items<Row> {
    let name = table.heading.name;
    Box::new(table.rows.map(move |row| {
        let row = row?;
        guard.check(&row.values).map_err(|problem| refuse(&name, row.line, problem))?;
        Ok(row.values)
    }))
}

/// Each row of `outer`, followed by each of `inner` in turn.
fn combine(outer: Source<Row>, inner: Known<Row>) -> Result<Source<Row>, Failure> {
    if inner.count == 0 {
        return Ok(nothing());
    }
    let inner = Arc::new(inner);
    let outer = match outer {
        Source::Piped(rows) => return Ok(Source::Piped(combinations(rows, inner))),
        Source::Known(known) => known,
    };
    let count = outer.count.saturating_mul(inner.count);
    if count > u32::MAX.into() {
        let limit = u32::MAX;
        return Err(Failure::usage(format!(
            "the combinations are over the limit of {limit} tasks"
        )));
    }
    Ok(Source::Known(Known::new(count, move || combinations(outer.items(), inner.clone()))))
}

fn combinations(outer: Items<Row>, inner: Arc<Known<Row>>) -> Items<Row> {
    Box::new(outer.flat_map(move |row| -> Items<Row> {
        match row {
            Ok(row) => Box::new(inner.items().map(move |more| Ok([&row[..], &more?].concat()))),
            Err(failure) => Box::new(once(Err(failure))),
        }
    }))
}

fn nothing() -> Source<Row> {
    Source::Known(Known::new(0, || Box::new(empty())))
}

fn contents(arguments: Arguments, rows: Source<Row>) -> Contents {
    let as_tasks =
        |rows: Items<Row>| -> Items<Item> { Box::new(rows.map(|row| row.map(Item::Task))) };
    let (items, total) = match rows {
        Source::Piped(rows) => (Source::Piped(as_tasks(rows)), None),
        Source::Known(rows) => {
            let total = rows.count;
            (Source::Known(Known::new(total, move || as_tasks(rows.items()))), Some(total))
        }
    };
    Contents { arguments, items, total, has_own_needs: false }
}
