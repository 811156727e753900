//! A database connection, as the URL of a `read` or a `write`. Its password is never read.

use anabranch_pipeline::parameter_name;
use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};

use crate::draft::Fallback;
use crate::project::{Project, is_shareable};
use crate::secret::is_secret;
use crate::step::Step;
use crate::value::{Kind, Value};
use crate::variables::{Need, Part, Template, declare};
use crate::xml::Tag;

/// The JDBC options that change nothing here.
const HARMLESS_OPTIONS: [&str; 27] = [
    "connectTimeout",
    "socketTimeout",
    "characterSetResults",
    "failOverReadOnly",
    "maxReconnects",
    "loginTimeout",
    "allowLoadLocalInfile",
    "charSet",
    "ApplicationName",
    "allowMultiQueries",
    "allowPublicKeyRetrieval",
    "autoReconnect",
    "cachePrepStmts",
    "defaultRowFetchSize",
    "prepStmtCacheSize",
    "prepStmtCacheSqlLimit",
    "prepareThreshold",
    "tcpKeepAlive",
    "useLocalSessionState",
    "defaultFetchSize",
    "useCursorFetch",
    "rewriteBatchedStatements",
    "useServerPrepStmts",
    "useCompression",
    "characterEncoding",
    "useUnicode",
    "reWriteBatchedInserts",
];

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Product {
    #[default]
    Postgres,
    MySql,
    Sqlite,
    Oracle,
    SqlServer,
    /// Whatever a JDBC driver of the user's choice leads to.
    Generic,
}

#[derive(Default)]
pub(crate) struct Connection {
    pub product: Product,
    pub url: String,
    /// Without this, Kettle stores a Boolean as `Y` or `N`.
    has_booleans: bool,
    schema: Option<String>,
    /// Whether a plain name ends up in lower case.
    folds_names: bool,
}

impl Connection {
    /// A table's or a column's `name` as a statement has it.
    pub fn quoted(&self, name: &str) -> String {
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || "_$#".contains(c));
        let name = if self.folds_names && is_plain {
            name.to_lowercase()
        } else {
            name.to_owned()
        };
        match self.product {
            _ if name.starts_with(['"', '`', '[']) => name,
            Product::MySql => format!("`{}`", name.replace('`', "``")),
            Product::Oracle | Product::Generic if is_plain => name,
            _ => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// What follows a `select` that reads no table.
    pub fn no_table(&self) -> &'static str {
        match self.product {
            Product::Oracle | Product::MySql => " from dual",
            _ => "",
        }
    }

    /// What follows the `from` of a query for the table of this `name`, in this `schema` or else the
    /// connection's own. Both are SQL.
    pub fn catalog_of_tables(&self, name: &str, schema: Option<&str>) -> Option<String> {
        let (catalog, column, owner, own_schema) = match self.product {
            Product::Postgres => (
                "information_schema.tables",
                "table_name",
                "table_schema",
                "current_schema",
            ),
            Product::MySql => (
                "information_schema.tables",
                "table_name",
                "table_schema",
                "database()",
            ),
            Product::SqlServer => (
                "information_schema.tables",
                "table_name",
                "table_schema",
                "schema_name()",
            ),
            Product::Oracle => ("all_objects", "object_name", "owner", "user"),
            Product::Sqlite => ("sqlite_master", "name", "'main'", "'main'"),
            Product::Generic => return None,
        };
        let schema = schema.unwrap_or(own_schema);
        Some(format!(
            "{catalog} where lower({column}) = lower({name}) and lower({owner}) = lower({schema})"
        ))
    }

    /// The SQL that draws from the `sequence`.
    pub fn next_value(&self, sequence: &str) -> String {
        match self.product {
            Product::Postgres => format!("nextval('{sequence}')"),
            Product::Oracle => format!("{sequence}.nextval"),
            _ => format!("next value for {sequence}"),
        }
    }

    /// The value as Kettle would send it.
    pub fn stored(&self, value: &Value) -> Value {
        match value.kind {
            Kind::Boolean if !self.has_booleans => Value {
                length: None,
                ..value.clone()
            }
            .to(Kind::Text),
            _ => value.or_null(),
        }
    }
}

impl Step<'_> {
    /// The one that the step's `connection` names.
    pub fn connection(&mut self) -> Connection {
        self.connection_at(self.xml.get("connection|connectionWrite"))
    }

    /// The one that `place` names. In a project, one that is the same in every run goes by its name.
    pub fn connection_at(&mut self, place: Tag<'_>) -> Connection {
        let name = self.fixed(place);
        let mut connection = self.defined_connection(&name, place);
        if let Some(project) = self.scope.project()
            && connection.product != Product::Sqlite
            && self.is_constant(&connection.url, project)
        {
            connection.url = project.connection(&name, &connection.url);
        }
        connection
    }

    /// Whether all parameters of `url` are the project's, and no run changes them.
    fn is_constant(&self, url: &str, project: &Project) -> bool {
        let mut shareable = Vec::new();
        for (name, parameter) in &self.draft.parameters {
            if let Fallback::Text(default) = &parameter.default
                && !project.may_change(&parameter.variable)
                && is_shareable(&parameter.variable, default, &shareable)
            {
                shareable.push(name.clone());
            }
        }
        let names = url
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split(['}', ':']).next());
        let mut parameters = names.filter(|name| !name.starts_with("env."));
        parameters.all(|name| shareable.iter().any(|it| it == name))
    }

    /// `${...}` for the password of a URL, which is written as `text`. It is that of the environment
    /// variable `fallback`, unless it is a variable's.
    pub fn password(&mut self, text: &str, fallback: &str) -> String {
        let [Part::Variable(variable, _)] = &self.scope.resolve(text).0[..] else {
            return format!("${{env.{}:url}}", parameter_name(fallback).to_uppercase());
        };
        let name = parameter_name(variable);
        let is_given = self.scope.may_be_given(variable) && is_secret(variable);
        if is_given {
            declare(variable, None, Need::Optional, self.draft);
        }
        // Whatever it is called, its default is a password.
        let mark = if self.draft.is_workflow { "?" } else { "" };
        let own = self
            .draft
            .parameters
            .values_mut()
            .filter(|it| parameter_name(&it.variable) == name);
        own.for_each(|known| known.default = Fallback::Text(format!("${{env.{name}{mark}}}")));
        match is_given {
            true => format!("${{{name}:url}}"),
            false => format!("${{env.{name}:url}}"),
        }
    }

    /// The URL of the connection `name`, from the environment.
    fn url_from_environment(&mut self, name: &str, kind: &str) -> String {
        let variable = parameter_name(&format!("{name}_URL")).to_uppercase();
        self.differs(&format!(
            "takes the {kind} of its connection from the environment variable {variable}"
        ));
        format!("${{env.{variable}}}")
    }

    fn defined_connection(&mut self, name: &str, place: Tag<'_>) -> Connection {
        let Some(found) = self.definition(name, place) else {
            return Connection {
                product: Product::Generic,
                url: self.url_from_environment(name, "URL"),
                has_booleans: true,
                ..Connection::default()
            };
        };
        let text = |key: &str| found[key].as_str().filter(|text| !text.trim().is_empty());
        let attribute = |code: &str| {
            found["attributes"][code]
                .as_str()
                .filter(|text| !text.trim().is_empty())
        };
        let (product, scheme) = match text("pluginId").unwrap_or_default().to_uppercase().as_str() {
            "POSTGRESQL" | "GREENPLUM" | "REDSHIFT" => (Product::Postgres, "postgres"),
            "MYSQL" | "MARIADB" | "INFOBRIGHT" | "INFINIDB" => (Product::MySql, "mysql"),
            "SQLITE" => (Product::Sqlite, "sqlite"),
            "ORACLE" => (Product::Oracle, "odbc"),
            "MSSQL" | "MSSQLNATIVE" => (Product::SqlServer, "odbc"),
            embedded @ ("H2" | "HYPERSONIC" | "DERBY") => {
                let help = "move its tables to another database, such as SQLite";
                self.refuse(place, &format!("has a connection to {embedded}"), help);
                return Connection::default();
            }
            _ => (Product::Generic, "odbc"),
        };
        let database = self.resolve(text("databaseName").unwrap_or_default(), place);
        let url = if scheme == "odbc"
            || text("access").is_some_and(|access| access != "Native")
            || text("manualUrl").is_some()
        {
            self.url_from_environment(name, &format!("{scheme}: URL"))
        } else if product == Product::Sqlite {
            format!("sqlite:{}", self.path(database, place))
        } else {
            let [host, port, user] = [
                text("hostname").or(Some("localhost")),
                attribute("PORT_NUMBER").or(text("port")),
                text("username"),
            ]
            .map(|text| {
                text.filter(|text| *text != "-1")
                    .map(|text| self.resolve(text, place))
            });
            let password = text("password")
                .filter(|text| text.trim() != "Encrypted")
                .map(|text| format!(":{}", self.password(text, &format!("{name}_PASSWORD"))));
            let user =
                user.map(|user| format!("{}{}@", self.in_url(user), password.unwrap_or_default()));
            let [host, port] = [host, port].map(|part| part.map(|part| part.in_yaml(self.draft)));
            let address = host.into_iter().chain(port).join(":");
            let options =
                self.url_options(&found["attributes"], text("pluginId").unwrap_or_default());
            format!(
                "{scheme}://{}{address}/{}{options}",
                user.unwrap_or_default(),
                self.in_url(database)
            )
        };
        let opening = attribute("SQL_CONNECT")
            .unwrap_or_default()
            .split(';')
            .map(str::trim);
        let opening = opening
            .filter(|statement| !statement.is_empty())
            .map(|statement| {
                let statement = self.resolve(statement, place);
                format!(
                    "#on_connect={}",
                    self.in_url(statement).replace('}', ":url}")
                )
            });
        Connection {
            product,
            url: url + &opening.collect::<String>(),
            has_booleans: attribute("SUPPORTS_BOOLEAN_DATA_TYPE") == Some("Y"),
            schema: attribute("PREFERRED_SCHEMA_NAME").map(str::to_owned),
            folds_names: attribute("FORCE_IDENTIFIERS_TO_LOWERCASE") == Some("Y")
                || product == Product::Postgres && attribute("QUOTE_ALL_FIELDS") != Some("Y"),
        }
    }

    /// The connection in the shape in which Hop stores it.
    fn definition(&mut self, name: &str, place: Tag<'_>) -> Option<Json> {
        if let Some(xml) = self.file.definition("connection", name) {
            let attributes = xml.all("attributes/attribute").into_iter();
            let attributes: Json = attributes
                .filter_map(|it| Some((it.text("code")?, it.text("attribute")?)))
                .collect();
            return Some(json!({
                "pluginId": xml.text("type"),
                "access": xml.text("access"),
                "hostname": xml.text("server"),
                "port": xml.text("port"),
                "databaseName": xml.text("database"),
                "username": xml.text("username"),
                "password": xml.text("password"),
                "attributes": attributes,
            }));
        }
        let found = self.file.surroundings.metadata("rdbms", name).map(|found| {
            let (product, mut definition) =
                found?["rdbms"].as_object()?.clone().into_iter().next()?;
            definition
                .as_object_mut()?
                .insert("pluginId".to_owned(), product.into());
            Some(definition)
        });
        match found {
            Ok(Some(definition)) => return Some(definition),
            Ok(None) if name.is_empty() => self.refuse(place, "names no connection", ""),
            Ok(None) => {}
            Err(error) => self.refuse(
                place,
                &format!("has a connection that cannot be read: {error}"),
                "",
            ),
        }
        None
    }

    pub fn in_url(&mut self, mut template: Template) -> String {
        for part in &mut template.0 {
            if let Part::Text(text) = part {
                *text = utf8_percent_encode(
                    text,
                    const { &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.') },
                )
                .to_string();
            }
        }
        template.in_yaml(self.draft)
    }

    fn url_options(&mut self, attributes: &Json, product: &str) -> String {
        let prefix = format!("EXTRA_OPTION_{product}.");
        let mut options = Vec::new();
        for (code, value) in attributes.as_object().into_iter().flatten() {
            let (Some(option), Some(value)) = (code.strip_prefix(&prefix), value.as_str()) else {
                continue;
            };
            let mut value = || self.in_url(self.scope.resolve(value));
            match option {
                "sslmode" | "sslrootcert" | "sslcert" | "sslkey" => {
                    options.push(format!("{option}={}", value()))
                }
                "sslMode" => options.push(format!("ssl-mode={}", value())),
                _ if HARMLESS_OPTIONS.contains(&option) => {}
                _ => self.differs(&format!(
                    "has a connection whose JDBC option `{option}` is left out"
                )),
            }
        }
        if options.is_empty() {
            String::new()
        } else {
            format!("?{}", options.join("&"))
        }
    }

    /// The same table as a statement names it.
    pub fn table_in_query(&mut self, tag: Tag<'_>, connection: &Connection) -> String {
        self.qualified_name(tag.text("schema"), tag.get("table"), connection)
    }

    /// The `name` of a table or a sequence, after its `schema`, as a statement has it.
    pub fn qualified_name(
        &mut self,
        schema: Option<&str>,
        name: Tag<'_>,
        connection: &Connection,
    ) -> String {
        let schema = schema.or(connection.schema.as_deref());
        let parts = schema.into_iter().chain(name.value()).map(|part| {
            let template = self.resolve(part, name);
            match template.plain() {
                Some(plain) if plain.contains([' ', '-']) => connection.quoted(&plain),
                _ => template.in_statement(self.draft),
            }
        });
        parts.collect_vec().join(".")
    }

    /// The `table` of a verb, from the `schema` and `table` below `tag`.
    pub fn table(&mut self, tag: Tag<'_>, connection: &Connection) -> String {
        let schema = tag.text("schema").or(connection.schema.as_deref());
        if tag.text("table").is_none() {
            self.refuse(tag.get("table"), "names no table", "");
        }
        let parts = schema.into_iter().chain(tag.text("table")).map(|name| {
            let mut template = self.resolve(name, tag.get("table"));
            for part in &mut template.0 {
                // Kettle puts a name in quotes if it holds a space or the like.
                match part {
                    Part::Text(text)
                        if connection.folds_names && !name.contains([' ', '-', '"']) =>
                    {
                        *text = text.to_lowercase()
                    }
                    _ => {}
                }
            }
            template.in_yaml(self.draft)
        });
        parts.collect_vec().join(".")
    }
}
