//! Calls a script for each row, and collects the rows that it gives.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::columns::type_name;
use anabranch_pipeline::Diagnostic;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewArray, UInt32Array};
use itertools::{Itertools, izip};
use rquickjs::object::Property;
use rquickjs::{Array, Atom, Ctx, Function, Object, Value};

use crate::code::Code;
use crate::failure::{Failure, Thrown, out_of_memory};
use crate::program::{Column, Program};
use crate::sandbox::{evaluate, install};
use crate::values::{Bridge, Datum, Misfit, Reader, array_of};

/// The rows that a script has given move on once their new values take this much.
const BATCH_BYTES: usize = 8 << 20;
/// Arrow's offsets have 32 bits, which bounds what one row can give whatever the memory limit is.
const MAX_ROW_BYTES: usize = 1 << 30;

/// Which of a step's scripts to call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Call {
    Setup,
    EachRow,
    Finish,
}

impl Call {
    pub fn code(self, program: &Program) -> Option<&Code> {
        match self {
            Self::Setup => program.setup.as_ref(),
            Self::EachRow => Some(&program.each_row),
            Self::Finish => program.finish.as_ref(),
        }
    }
}

/// The rows that a script gave for the first rows of a batch.
pub(crate) struct Given {
    pub rows_read: usize,
    /// For each row, the one that it was made from.
    pub sources: UInt32Array,
    pub is_one_to_one: bool,
    /// For each row, why it is rejected, or null.
    pub errors: ArrayRef,
    /// The columns that differ from the input's, by name.
    pub changes: HashMap<String, Changes>,
}

pub(crate) struct Changes {
    pub values: ArrayRef,
    /// False where the input's value stays.
    pub is_new: BooleanArray,
}

/// Rows on their way to being [`Given`].
struct Collected {
    sources: Vec<u32>,
    /// The position and the cause of each rejected row.
    errors: Vec<(usize, String)>,
    /// For each of the program's columns, each row's value, unless the input's stays.
    values: Vec<Vec<Option<Datum>>>,
    bytes: usize,
}

/// The row for which a script is called.
struct Source<'a, 'js> {
    code: &'a Code,
    /// For each of the program's columns, the input's array if it has one.
    arrays: &'a [Option<&'a ArrayRef>],
    row: usize,
    /// For each of the program's columns, the value that the script got.
    values: Vec<Value<'js>>,
}

pub(crate) struct Interpreter<'a, 'js> {
    ctx: Ctx<'js>,
    program: &'a Program,
    batch_rows: usize,
    bridge: Bridge<'js>,
    /// The names of the program's columns.
    keys: Vec<Atom<'js>>,
    row_prototype: Object<'js>,
    /// Calls a script's function, and returns `row` itself, a list of other rows' values, or null.
    rows_of: Function<'js>,
    /// The functions of the script for each row and of `finish`.
    functions: [OnceCell<Function<'js>>; 2],
}

impl<'a, 'js> Interpreter<'a, 'js> {
    pub fn new(
        ctx: &Ctx<'js>,
        program: &'a Program,
        batch_rows: usize,
    ) -> Result<Self, Diagnostic> {
        let started = || {
            let host = install(ctx, program)?;
            if let Some(kettle) = &program.kettle {
                crate::kettle::install(ctx, &host, program, kettle)?;
            }
            let bridge = Bridge::new(&host)?;
            let params: Object<'js> = host.get("parameters")?;
            for (name, value) in &program.params {
                params.set(name, bridge.value_at(value, 0)?)?;
            }
            let keys = program
                .columns
                .iter()
                .map(|it| Atom::from_str(ctx.clone(), &it.name));
            Ok(Self {
                ctx: ctx.clone(),
                program,
                batch_rows,
                bridge,
                keys: keys.collect::<rquickjs::Result<_>>()?,
                row_prototype: host.get("rowPrototype")?,
                rows_of: host.get("rowsOf")?,
                functions: Default::default(),
            })
        };
        let failure = |error| Thrown::catch(ctx, error).into_failure(program, &program.each_row);
        started().map_err(|error| failure(error).cause)
    }

    /// Calls a script for the rows of `batch`, until it has given a batch of its own.
    pub fn run(
        &self,
        call: Call,
        batch: &RecordBatch,
        begin_turn: &impl Fn(usize),
    ) -> Result<Given, Failure> {
        let mut collected = Collected {
            sources: Vec::new(),
            errors: Vec::new(),
            values: self.keys.iter().map(|_| Vec::new()).collect(),
            bytes: 0,
        };
        begin_turn(0);
        let rows_read = match call.code(self.program) {
            None => batch.num_rows(),
            Some(code) if call == Call::Setup => {
                evaluate::<()>(&self.ctx, code.key, &code.source, false)
                    .map_err(|error| self.thrown(error, code))?;
                batch.num_rows()
            }
            Some(code) => self.each_row(code, call, batch, begin_turn, &mut collected)?,
        };
        self.given(collected, rows_read)
            .map_err(|error| Failure::fatal(error.into()))
    }

    /// Returns how many rows it has read.
    fn each_row(
        &self,
        code: &Code,
        call: Call,
        batch: &RecordBatch,
        begin_turn: &impl Fn(usize),
        collected: &mut Collected,
    ) -> Result<usize, Failure> {
        let function = self.function(code, call)?;
        let arrays = self
            .program
            .columns
            .iter()
            .map(|it| batch.column_by_name(&it.name));
        let arrays = arrays.collect_vec();
        let mut source = Source {
            code,
            arrays: &arrays,
            row: 0,
            values: Vec::new(),
        };
        let keeps_row = call == Call::EachRow && !self.program.uses_emit;
        for row in 0..batch.num_rows() {
            if collected.sources.len() >= self.batch_rows || collected.bytes >= BATCH_BYTES {
                return Ok(row);
            }
            begin_turn(row);
            source.row = row;
            let before = collected.sources.len();
            match self.one_row(function, keeps_row, &mut source, collected) {
                Ok(()) => {}
                Err(failure) if call != Call::EachRow => return Err(failure),
                Err(failure) if failure.is_of_the_row && self.program.rejects => {
                    self.reject(collected, before, row, &failure.cause);
                }
                Err(failure) => {
                    return Err(Failure {
                        row: Some(row),
                        ..failure
                    });
                }
            }
        }
        Ok(batch.num_rows())
    }

    /// The function of `code`, which is compiled at its first call.
    fn function(&self, code: &Code, call: Call) -> Result<&Function<'js>, Failure> {
        let compiled = &self.functions[usize::from(call == Call::Finish)];
        if let Some(function) = compiled.get() {
            return Ok(function);
        }
        // Only outside strict mode does an assignment make a global variable.
        let is_strict = !self.program.keeps_state;
        let function = evaluate(&self.ctx, code.key, &code.source, is_strict)
            .map_err(|error| self.thrown(error, code))?;
        Ok(compiled.get_or_init(|| function))
    }

    fn one_row(
        &self,
        function: &Function<'js>,
        keeps_row: bool,
        source: &mut Source<'_, 'js>,
        collected: &mut Collected,
    ) -> Result<(), Failure> {
        let code = source.code;
        let thrown = |error| self.thrown(error, code);
        let row = self.row_object(source).map_err(thrown)?;
        let arguments = (function.clone(), row.clone(), keeps_row);
        let rows: Value<'js> = self.rows_of.call(arguments).map_err(thrown)?;
        let most_bytes = self.program.memory.min(MAX_ROW_BYTES);
        let mut reader = Reader::new(&self.bridge, most_bytes);
        if rows.same_value(&row) {
            let values = self.keys.iter().map(|key| row.get(key.clone()));
            self.collect(values, source, &mut reader, collected)?;
        } else if let Some(rows) = rows.as_array() {
            if !self.program.may_make_rows {
                let unseen = code.error(
                    &code.lines_with("return"),
                    "cannot tell that the script gives other rows",
                );
                return Err(Failure::fatal(
                    unseen.help("call emit(...) for each of them"),
                ));
            }
            for row in rows.iter::<Array<'js>>() {
                self.collect(row.map_err(thrown)?.iter(), source, &mut reader, collected)?;
            }
        }
        collected.bytes += reader.bytes_read();
        Ok(())
    }

    /// Makes `row`, and notes its values in `source`.
    fn row_object(&self, source: &mut Source<'_, 'js>) -> rquickjs::Result<Object<'js>> {
        let object = Object::new_proto(self.ctx.clone(), Some(&self.row_prototype))?;
        source.values.clear();
        for (key, array) in self.keys.iter().zip(source.arrays) {
            let value = match array {
                Some(array) => self.bridge.value_at(array, source.row)?,
                None => Value::new_null(self.ctx.clone()),
            };
            let property = Property::from(value.clone());
            object.prop(key.clone(), property.writable().enumerable().configurable())?;
            source.values.push(value);
        }
        Ok(object)
    }

    /// Adds a row that the script has given, with a value for each of the program's columns.
    fn collect(
        &self,
        row: impl Iterator<Item = rquickjs::Result<Value<'js>>>,
        source: &Source<'_, 'js>,
        reader: &mut Reader<'_, 'js>,
        collected: &mut Collected,
    ) -> Result<(), Failure> {
        let columns = izip!(&self.program.columns, row, &mut collected.values);
        for (index, (column, value, values)) in columns.enumerate() {
            let value = value.map_err(|it| self.thrown(it, source.code))?;
            let original = &source.values[index];
            if column.may_change {
                let input = source.arrays[index].filter(|_| column.keeps_type());
                let datum = match input {
                    Some(array) => reader.change(&value, original, array, source.row),
                    None => reader.read(&value, &column.output_type).map(Some),
                };
                values.push(datum.map_err(|misfit| self.misfit(misfit, column, source.code))?);
            } else if !value.same_value(original) {
                let unseen = format!("cannot tell that the script sets `{}`", column.name);
                let help = format!("assign to it plainly, as in row.{} = value", column.name);
                return Err(Failure::fatal(
                    source.code.error(&column.lines, &unseen).help(help),
                ));
            }
        }
        collected.sources.push(source.row as u32);
        Ok(())
    }

    /// Replaces the rows from `start` on, which the input's `row` has given, with its rejection.
    fn reject(&self, collected: &mut Collected, start: usize, row: usize, cause: &Diagnostic) {
        collected.sources.truncate(start);
        collected.sources.push(row as u32);
        let cause = self.program.secrets.redact(&cause.message);
        collected.errors.push((start, cause));
        for (column, values) in self.program.columns.iter().zip(&mut collected.values) {
            values.truncate(start);
            values.extend(column.may_change.then_some(Some(Datum::Null)));
        }
    }

    fn given(&self, collected: Collected, rows_read: usize) -> anabranch_core::Result<Given> {
        let rows = collected.sources.len();
        let mut changes = HashMap::new();
        for (column, mut values) in self.program.columns.iter().zip(collected.values) {
            if column.keeps_type() && values.iter().all(Option::is_none) {
                continue;
            }
            // A new column that the script never sets has no values yet.
            values.resize_with(rows, || Some(Datum::Null));
            let is_new = values.iter().map(Option::is_some).collect_vec().into();
            let values = values.iter().map(|it| it.as_ref().unwrap_or(&Datum::Null));
            let values = array_of(&values.collect_vec(), &column.output_type)?;
            changes.insert(column.name.clone(), Changes { values, is_new });
        }
        let mut errors = vec![None; if self.program.rejects { rows } else { 0 }];
        for (row, cause) in &collected.errors {
            errors[*row] = Some(cause.as_str());
        }
        Ok(Given {
            rows_read,
            is_one_to_one: collected.sources.iter().copied().eq(0..rows as u32),
            sources: collected.sources.into(),
            errors: Arc::new(StringViewArray::from(errors)),
            changes,
        })
    }

    fn thrown(&self, error: rquickjs::Error, code: &Code) -> Failure {
        Thrown::catch(&self.ctx, error).into_failure(self.program, code)
    }

    fn misfit(&self, misfit: Misfit, column: &Column, code: &Code) -> Failure {
        match misfit {
            Misfit::Thrown(error) => self.thrown(error, code),
            Misfit::TooLarge => out_of_memory(self.program, code, &[]),
            Misfit::Value { shown, help } => {
                let column_type = type_name(&column.output_type);
                let cause = format!(
                    "`{}` is {column_type}, and cannot hold {shown}",
                    column.name
                );
                let error = match code.key == self.program.each_row.key {
                    true => code.error(&column.lines, &cause),
                    false => code.error(&code.lines_with(&column.name), &cause),
                };
                Failure::of_the_row(error.help(help))
            }
        }
    }
}
