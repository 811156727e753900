//! What a driver provides. Every call blocks, until it is done or the connection's token is cancelled.

use std::collections::BTreeMap;

use anabranch_engine::connector::{Error, Result};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use crate::batches::Batches;
use crate::column::Column;
use crate::table_name::TableName;

/// SQL and its values, each an array of one, in the order of their marks.
#[derive(Clone, Default)]
pub(crate) struct Statement {
    pub text: String,
    pub values: Vec<ArrayRef>,
}

impl Statement {
    /// Adds a value, and returns what stands for it in the text.
    pub fn bind(&mut self, dialect: &dyn Dialect, value: ArrayRef) -> String {
        let mark = dialect.mark(self.values.len() + 1, value.data_type());
        self.values.push(value);
        mark
    }
}

impl From<String> for Statement {
    fn from(text: String) -> Self {
        Self { text, values: Vec::new() }
    }
}

/// Where the databases spell SQL differently.
pub(crate) trait Dialect {
    fn quote(&self, name: &str) -> String;

    fn table(&self, table: &TableName) -> String {
        format!("{}.{}", self.quote(&table.schema), self.quote(&table.name))
    }

    /// What stands for a statement's value at `position`, from 1.
    fn mark(&self, position: usize, data_type: &DataType) -> String;

    /// An expression's value, as text or as what [`Batches`] prints.
    fn printed(&self, expression: &str) -> String;

    /// True at least where `column` is read as the text that `mark` stands for.
    fn has_text(&self, column: &str, mark: &str) -> String {
        format!("{column} = {mark}")
    }

    /// For a `column` that is loaded as text, true where the database would round or cut `text`, which parses to `value`.
    fn would_change(&self, _column: &Column, _text: &str, _value: &str) -> Option<String> {
        None
    }

    /// What must follow a subquery's `ORDER BY` for it to be heeded.
    fn after_order(&self) -> &'static str {
        ""
    }

    /// The column to make for values of `data_type`.
    fn new_column(&self, name: &str, data_type: &DataType, is_key: bool) -> Column;

    /// `column` as it takes values of `input`, if its type leaves that open.
    fn adapted(&self, column: Column, _input: &DataType) -> Column {
        column
    }

    /// The most bytes in a name, which the database would otherwise cut.
    fn longest_name(&self) -> usize {
        usize::MAX
    }

    /// The statement that makes a staging table, in which `keys` will be looked up.
    fn create_staging(&self, table: &TableName, columns: &[Column], _keys: &[String], _is_durable: bool) -> String {
        format!("CREATE TABLE {} ({})", self.table(table), self.definitions(columns))
    }

    fn definitions(&self, columns: &[Column]) -> String {
        columns.iter().map(|column| format!("{} {}", self.quote(&column.name), column.declared)).join(", ")
    }

    /// Sets the quoted columns of `target`, as `old_row`, from `staging`, as `new_row`.
    fn update(&self, target: &str, staging: &str, on: &str, values: &[(String, String)]) -> String {
        let values = values.iter().map(|(column, value)| format!("{column} = {value}")).join(", ");
        format!("UPDATE {target} AS old_row SET {values} FROM {staging} AS new_row WHERE {on}")
    }

    /// What follows the columns of an `INSERT`, so that it takes every value that it is given.
    fn after_columns(&self) -> &'static str {
        ""
    }

    /// Whether a transaction takes back the tables and columns that it has added.
    fn rolls_back_definitions(&self) -> bool {
        true
    }
}

pub(crate) trait Connection: Dialect + Send {
    /// From now on, `stop` cuts a call short. The connection is then of no more use.
    fn heed(&mut self, stop: CancellationToken);

    /// Runs a statement of ours. Its values are texts, and so are its results, with `""` for null.
    fn query(&mut self, sql: &str, values: &[&str]) -> Result<Vec<Vec<String>>>;

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql, &[]).map(drop)
    }

    /// The full name that `table` stands for, and whether there is such a table.
    fn locate(&mut self, table: &TableName) -> Result<(TableName, bool)>;

    /// The columns of a table that is there.
    fn columns_of(&mut self, table: &TableName) -> Result<Vec<Column>>;

    /// About how many rows it has, if the database knows.
    fn estimate_rows(&mut self, table: &TableName) -> Result<Option<u64>>;

    /// The columns of a query's rows.
    fn describe(&mut self, query: &Statement) -> Result<Vec<Column>>;

    /// From now on, only reads. It sees what the connection that returned `snapshot` does, where that is possible.
    fn begin_reading(&mut self, snapshot: Option<&str>) -> Result<Option<String>>;

    /// An id for each transaction of another connection that is open now, or `None` if the server does not tell.
    #[expect(dead_code, reason = "for reads that wait for late commits")]
    fn open_transactions(&mut self) -> Result<Option<Vec<String>>>;

    /// Streams a query's rows. It may have one more column than `batches`.
    fn fetch(&mut self, query: &Statement, batches: &mut Batches<'_>) -> Result<()>;

    /// Takes the lock called `name`, until it is unlocked or the connection ends.
    fn try_lock(&mut self, name: u64) -> Result<bool>;

    fn unlock(&mut self, name: u64) -> Result<()>;

    /// Makes the database, if it is a file that is missing.
    fn create_database(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes the place for an attempt's staging tables, unless that is beside their targets.
    fn make_room(&mut self, _attempt: &str) -> Result<()> {
        Ok(())
    }

    /// Gets ready to write for `attempt`, and returns the schema of its staging tables, unless they are beside their targets.
    fn enter(&mut self, _attempt: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Removes the attempt's `staging` tables, as far as they are there.
    fn remove_room(&mut self, _attempt: &str, staging: &[TableName]) -> Result<()> {
        staging.iter().try_for_each(|table| self.execute(&format!("DROP TABLE IF EXISTS {}", self.table(table))))
    }

    /// Refuses a table whose changes could not be taken back.
    fn check_is_transactional(&mut self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Whether [`Self::load`] can fill `table` itself, in a long transaction that keeps no reader waiting.
    fn loads_in_place(&mut self, table: &TableName) -> Result<bool>;

    /// Adds rows by the fastest way. The batches have the types of `columns`.
    fn load(&mut self, table: &TableName, columns: &[Column], batches: Incoming<'_>) -> Result<()>;

    /// The tables whose rows change when those of `table` are deleted.
    fn dependants(&mut self, table: &TableName) -> Result<Vec<TableName>>;

    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN")
    }

    /// How many rows of which table break a key to which parent, among the foreign keys from and to `table` that only a
    /// commit checks, and [`Self::check_constraints`] cannot.
    fn broken_keys(&mut self, _table: &TableName) -> Result<BrokenKeys> {
        Ok(BrokenKeys::new())
    }

    /// Fails now where a commit would.
    fn check_constraints(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) type BrokenKeys = BTreeMap<(String, String), u64>;

pub(crate) type Incoming<'a> = &'a mut (dyn Iterator<Item = Result<RecordBatch>> + Send);

/// Waits for a call to a server, or for `stop`.
pub(crate) fn call<T>(stop: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    anabranch_engine::connector::wait(stop.run_until_cancelled(work))?.unwrap_or(Err(Error::Cancelled))
}

/// The first value of the first row.
pub(crate) fn single(rows: Vec<Vec<String>>) -> Option<String> {
    rows.into_iter().flatten().next()
}

/// Rows of a schema and a name.
pub(crate) fn table_names(rows: Vec<Vec<String>>) -> Vec<TableName> {
    rows.into_iter().flatten().tuples().map(|(schema, name)| TableName { schema, name }).collect()
}
