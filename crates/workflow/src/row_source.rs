//! Where the rows of a `set` or a `for_each` come from.

use std::path::{Path, PathBuf};

use anabranch_core::exports::RowSet;
use anabranch_core::{AtPath, Monitor, Result};
use anabranch_pipeline::{
    Argument, ColumnType, Connection, Diagnostic, FilePattern, Map, Name, Node, Parameters, Span,
    Spanned, Sql,
};
use anabranch_storage::locate;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::fault::{Fault, FaultKind};
use crate::host::{Call, Host};
use crate::paths::LocalFiles;
use crate::properties;
use crate::row::{Row, rows_of};
use crate::scope::{RESULT, Scope};

const MAX_ROWS: usize = 100_000;
/// Of the names and the values of all rows.
const MAX_BYTES: usize = 16 << 20;
const TABLE_COLUMNS: [&str; 5] = ["table", "schema", "name", "key", "cursor"];
const FILE_COLUMNS: [&str; 3] = ["file", "name", "stem"];

/// Where rows come from. Give one of `values`, `query`, `tables`, `files`, `path`, `parameter` and `properties`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RowOptions {
    /// A list of maps, each of which is a row.
    #[schemars(with = "Option<serde_json::Value>")]
    values: Option<IgnoredAny>,
    /// A URL, or one of the project's connections, for `query` or `tables`.
    database: Option<Connection<Name>>,
    /// A SELECT, into which `$name` binds a parameter. Without a `database`, Anabranch runs it.
    query: Option<Spanned<Sql>>,
    /// A glob for `name` or `schema.name`. Each row has `table`, `schema`, `name`, `key` and `cursor`.
    tables: Option<Name>,
    /// A glob. Each row has `file`, `name` and `stem`.
    files: Option<Spanned<FilePattern>>,
    /// With `files`: a regular expression. A folder then stands for its files whose whole names match.
    matching: Option<Name>,
    /// With `matching`: whether the files in a folder's folders count too.
    #[serde(default)]
    subfolders: bool,
    /// A parameter that has got rows from an `export`. For each row of a loop, it holds just that row.
    parameter: Option<Name>,
    /// With `parameter`: the columns to make of each row, as SQL. Default: its own.
    columns: Option<Map<Sql>>,
    /// A Java properties file, which is one row.
    properties: Option<Name>,
    /// A pipeline, or without `step` a file of rows.
    path: Option<Name>,
    /// The pipeline's step that gives the rows.
    step: Option<Name>,
    /// Values for the pipeline's parameters.
    params: Option<Map<Argument>>,
}

pub(crate) struct RowSource {
    pub kind: RowKind,
    pub span: Span,
}

pub(crate) enum RowKind {
    Values(Vec<Row>),
    Tables {
        database: Name,
        pattern: Name,
    },
    Files(LocalFiles),
    Step {
        call: Call,
        step: String,
    },
    /// The rows in the parameter `name`, of which the pipeline of `call` makes the columns.
    Exported {
        name: String,
        call: Option<Call>,
    },
    Properties(PathBuf),
}

impl RowKind {
    /// The rows of one `step`, whose paths start at the folder of the file that holds `place`.
    fn generated(scope: &Scope<'_>, step: &serde_json::Value, place: Span) -> Self {
        Self::Step {
            call: scope.generated(&json!({RESULT: step}), &scope.folder_at(place)),
            step: RESULT.to_owned(),
        }
    }
}

impl RowKind {
    fn exported(scope: &Scope<'_>, name: Name, columns: Option<Map<Sql>>) -> Self {
        let source = json!({"rows": {"parameter": name.value}});
        let steps = match columns {
            None => Some(json!({RESULT: source})),
            Some(columns) if columns.is_empty() => None,
            Some(columns) => {
                let terms = columns
                    .iter()
                    .map(|(name, sql)| format!("{} as \"{}\"", sql.0, name.replace('"', "\"\"")));
                Some(json!({"source": source, RESULT: {"select": terms.collect::<Vec<_>>()}}))
            }
        };
        Self::Exported {
            name: name.value,
            call: steps.map(|steps| scope.generated(&steps, &scope.workflow.folder)),
        }
    }
}

impl RowSource {
    pub fn decode(scope: &Scope<'_>, node: &Node) -> Result<Self, Fault> {
        let options: RowOptions = scope.decode(node)?;
        match node.get("values") {
            Some(values) if node.entries().count() == 1 => Ok(Self {
                kind: RowKind::Values(written_rows(scope, values)?),
                span: node.span,
            }),
            _ => Self::new(scope, options, node.span),
        }
    }

    pub fn of_query(
        scope: &Scope<'_>,
        database: Option<Connection<Name>>,
        query: Spanned<Sql>,
    ) -> Self {
        let Spanned {
            value: Sql(text),
            span,
        } = query;
        let kind = match database {
            Some(Connection(url)) => {
                let read = json!({"database": scope.params.template_of(&url), "query": text});
                RowKind::generated(scope, &json!({"read": read}), url.span)
            }
            None => RowKind::generated(scope, &json!({"sql": text, "from": []}), span),
        };
        Self { kind, span }
    }

    fn new(scope: &Scope<'_>, options: RowOptions, span: Span) -> Result<Self, Fault> {
        let RowOptions {
            values,
            database,
            query,
            tables,
            files,
            matching,
            subfolders,
            parameter,
            columns,
            properties,
            path,
            step,
            params,
        } = options;
        let chosen = [
            values.is_some(),
            query.is_some(),
            tables.is_some(),
            files.is_some(),
            path.is_some(),
            parameter.is_some(),
            properties.is_some(),
        ];
        let fits = chosen.into_iter().filter(|it| *it).count() == 1
            && (database.is_none() || query.is_some() || tables.is_some())
            && (files.is_some() || matching.is_none() && !subfolders)
            && (columns.is_none() || parameter.is_some())
            && (step.is_none() || path.is_some())
            && (params.is_none() || step.is_some());
        let is_pipeline = |path: &str| path.ends_with(".yaml") || path.ends_with(".yml");
        let kind = if !fits {
            None
        } else if let Some(query) = query {
            Some(Self::of_query(scope, database, query).kind)
        } else if let Some((Connection(database), pattern)) = database.zip(tables) {
            Some(RowKind::Tables { database, pattern })
        } else if let Some(files) = files {
            let files = LocalFiles::new(&files, &scope.workflow.folder);
            let files = files.and_then(|it| it.matching(matching.as_ref(), subfolders));
            Some(RowKind::Files(
                files.map_err(|error| scope.invalid(error.at(span)))?,
            ))
        } else if let Some(name) = parameter {
            Some(RowKind::exported(scope, name, columns))
        } else if let Some(file) = properties {
            let path = locate(&file, &scope.workflow.folder);
            Some(RowKind::Properties(
                path.map_err(|error| scope.failed(error, file.span))?,
            ))
        } else if let Some((path, step)) = path.as_ref().zip(step) {
            Some(RowKind::Step {
                call: scope.call(
                    path,
                    &params.unwrap_or_default(),
                    scope.workflow.run.clone(),
                ),
                step: step.value,
            })
        } else {
            let file = path.filter(|path| !is_pipeline(path));
            file.map(|path| {
                RowKind::generated(
                    scope,
                    &json!({"read": scope.params.template_of(&path)}),
                    span,
                )
            })
        };
        let help = "give one of {values}, {database, query}, {query}, {database, tables}, {files}, {path, step}, {parameter} and {properties}";
        let unfit = || {
            scope.invalid(
                Diagnostic::new("these keys name no rows")
                    .at(span)
                    .help(help),
            )
        };
        Ok(Self {
            kind: kind.ok_or_else(unfit)?,
            span,
        })
    }

    /// A row of nulls, if its columns are always the same.
    pub fn fixed_columns(&self, params: &Parameters) -> Option<Row> {
        match self.kind {
            RowKind::Tables { .. } => Some(Row::of_texts(TABLE_COLUMNS, [None; 5], params)),
            RowKind::Files(_) => Some(Row::of_texts(FILE_COLUMNS, [None; 3], params)),
            _ => None,
        }
    }

    /// Rows that have its columns, as far as those can be found without reading any.
    pub fn shapes(&self, params: &Parameters, host: &dyn Host) -> Vec<Row> {
        match &self.kind {
            RowKind::Values(rows) => rows.clone(),
            RowKind::Step { call, step } => {
                let columns = host
                    .inspect(call, Some(step))
                    .ok()
                    .and_then(|it| it.columns);
                Vec::from_iter(columns.map(|it| Row::of_schema(&it)))
            }
            _ => Vec::from_iter(self.fixed_columns(params)),
        }
    }

    /// The rows of a loop.
    pub fn all(
        &self,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<Vec<Row>, Fault> {
        let rows = self.first(MAX_ROWS + 1, scope, host, token)?;
        if rows.len() > MAX_ROWS || rows.iter().map(Row::bytes).sum::<usize>() > MAX_BYTES {
            let many = format!(
                "a loop may have {MAX_ROWS} rows and {} MiB of values at most",
                MAX_BYTES >> 20
            );
            let help =
                "loop over fewer, larger pieces of work, and leave single rows to a pipeline";
            return Err(scope.invalid(Diagnostic::new(many).at(self.span).help(help)));
        }
        Ok(rows)
    }

    /// The row of a `set`.
    pub fn only(
        &self,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<Row, Fault> {
        let found = match <[Row; 1]>::try_from(self.first(2, scope, host, token)?) {
            Ok([row]) if row.bytes() <= MAX_BYTES => return Ok(row),
            Ok(_) => format!("one of over {} MiB", MAX_BYTES >> 20),
            Err(rows) if rows.is_empty() => "none".to_owned(),
            Err(_) => "several".to_owned(),
        };
        let unfit = Diagnostic::new(format!("a `set` needs one row, and this gives {found}"));
        Err(scope.failed(unfit, self.span))
    }

    /// All rows, or at least the first `limit`.
    pub fn first(
        &self,
        limit: usize,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<Vec<Row>, Fault> {
        let params = &scope.params;
        let rows = match &self.kind {
            RowKind::Values(rows) => Ok(rows.clone()),
            RowKind::Tables { database, pattern } => {
                let monitor = Monitor::default().under(token);
                let tables = anabranch_database::tables(
                    database,
                    &scope.folder_at(database.span),
                    pattern,
                    &monitor,
                );
                let row = |it: &anabranch_database::ListedTable| {
                    let texts = [
                        Some(&*it.table),
                        Some(&it.schema),
                        Some(&it.name),
                        it.key.as_deref(),
                        it.cursor.as_deref(),
                    ];
                    Row::of_texts(TABLE_COLUMNS, texts, params)
                };
                tables.map(|tables| tables.iter().map(row).collect())
            }
            RowKind::Files(files) => files.existing().and_then(|paths| {
                paths
                    .iter()
                    .take(limit)
                    .map(|path| file_row(path, params))
                    .collect()
            }),
            RowKind::Step { call, step } => {
                return self.of_step(call, step, limit, scope, host, token);
            }
            RowKind::Properties(path) => properties::read(path, params).map(|row| vec![row]),
            RowKind::Exported { name, call } => {
                let singles =
                    single_rows(name, params).map_err(|it| scope.failed(it, self.span))?;
                let mut rows = match call.as_ref().filter(|_| !singles.is_empty()) {
                    Some(call) => self.of_step(call, RESULT, limit, scope, host, token)?,
                    None => vec![Row::default(); singles.len()],
                };
                for (row, single) in rows.iter_mut().zip(singles) {
                    row.push(name, ColumnType::Text, Some(&single), params);
                }
                Ok(rows)
            }
        };
        rows.map_err(|error| scope.failed(error, self.span))
    }

    fn of_step(
        &self,
        call: &Call,
        step: &str,
        limit: usize,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<Vec<Row>, Fault> {
        let batches = host.rows(call, step, limit, token);
        let mut rows = Vec::new();
        for batch in batches.map_err(|fault| scope.placed(fault, self.span))? {
            rows.extend(rows_of(&batch, &scope.params).map_err(|it| scope.failed(it, self.span))?);
        }
        Ok(rows)
    }

    /// Whether there is a row, and its first value is not null, false or 0.
    pub fn starts_with_truth(
        &self,
        scope: &Scope<'_>,
        host: &dyn Host,
        token: &CancellationToken,
    ) -> Result<bool, Fault> {
        let rows = self.first(1, scope, host, token)?;
        let value = rows.first().and_then(|row| row.first());
        Ok(value.is_some_and(|value| value != "false" && value.parse() != Ok(0.0)))
    }
}

/// For each row in the parameter `name`, the value that holds just that row.
fn single_rows(name: &str, params: &Parameters) -> Result<Vec<String>, Diagnostic> {
    let Some(text) = &params.get(name)?.text else {
        return Ok(Vec::new());
    };
    let RowSet { columns, values } = RowSet::parse(name, text)?;
    let single = |row| RowSet {
        columns: columns.clone(),
        values: vec![row],
    };
    Ok(values
        .into_iter()
        .map(|row| single(row).to_text())
        .collect())
}

/// Its `file` is absolute, since a pipeline in another folder may get it.
fn file_row(path: &Path, params: &Parameters) -> Result<Row> {
    let path = std::path::absolute(path).at_path(path)?;
    let parts = [Some(path.as_os_str()), path.file_name(), path.file_stem()];
    let texts = parts.map(|part| part?.to_str());
    match texts[0] {
        Some(_) => Ok(Row::of_texts(FILE_COLUMNS, texts, params)),
        None => Err(Diagnostic::new(format!("the name of {} is not UTF-8", path.display())).into()),
    }
}

/// `node` is a list of maps, or one map.
fn written_rows(scope: &Scope<'_>, node: &Node) -> Result<Vec<Row>, Fault> {
    let mut errors = Vec::new();
    let mut rows = Vec::new();
    for item in node.items().unwrap_or(std::slice::from_ref(node)) {
        if !item.is_map() {
            let bare = Diagnostic::new("a row is a map from names to values").at(item.span);
            errors.push(bare.help("write it as {table: orders}, and use ${table}"));
        }
        let mut row = Row::default();
        for (name, value) in item.entries() {
            if let Some(parameter) = scope.params.literal(value, &mut errors) {
                row.push(
                    name,
                    parameter.column_type,
                    parameter.text.as_deref(),
                    &scope.params,
                );
            }
        }
        rows.push(row);
    }
    match errors.is_empty() {
        true => Ok(rows),
        false => Err(scope.fault(FaultKind::Invalid, errors)),
    }
}
