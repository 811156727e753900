//! Runs the examples in the manual, and the scripts in `tests/scripts`, which are written the same
//! way.
//!
//! A fenced block after a line that ends in `` `name`: `` is a file. In a `console` block, each `$`
//! line is a command, and the lines below it are what it prints, followed by `[exit N]` if it
//! fails. There, `...` stands for any text, and on a line of its own for any lines. Each script
//! runs under several settings and on a cluster, none of which may change its output, except that a
//! cluster names its workers. A script that is listed with a server has what [`Server`] provides.

pub mod runner;

use std::fs;

use self::runner::run_script;
use crate::cluster::Rig;
use crate::sandbox::{Sandbox, repository};
use crate::servers::{Kind, Server};

/// A script that needs a server runs under the first alone, since starting that takes long.
const SETTINGS: [&str; 2] = ["--threads 3 --batch-size 2", "--threads 1"];

macro_rules! scripts {
    ($($name:ident: $path:literal $(with $server:ident)?,)*) => {
        $(
            mod $name {
                use super::*;

                const SERVER: &[Kind] = &[$(Kind::$server)?];

                #[test]
                fn locally() {
                    SETTINGS[..SETTINGS.len() - SERVER.len()].iter().for_each(|settings| in_sandbox(SERVER, |sandbox| run_script(sandbox, $path, settings, None)));
                }

                #[test]
                fn on_a_cluster() {
                    in_sandbox(SERVER, |sandbox| run_script(sandbox, $path, "--batch-size 2", Some(&Rig::near(sandbox, 2))));
                }
            }
        )*

        #[test]
        fn every_script_is_listed() {
            for folder in ["docs", "crates/anabranch/tests/scripts"] {
                for file in fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path()) {
                    let name = format!("{folder}/{}", file.file_name().unwrap().to_str().unwrap());
                    let has_commands = name.ends_with(".md") && fs::read_to_string(&file).unwrap().contains("```console");
                    assert_eq!([$($path),*].contains(&name.as_str()), has_commands, "{name}");
                }
            }
        }
    };
}

scripts! {
    readme: "README.md",
    manual_commands: "docs/commands.md",
    manual_databases: "docs/databases.md" with Sqlite,
    manual_drop_folders: "docs/drop-folders.md",
    manual_excel: "docs/excel.md",
    manual_files: "docs/files.md",
    manual_formats: "docs/formats.md",
    manual_functions: "docs/functions.md",
    manual_history: "docs/history.md" with Sqlite,
    manual_incremental: "docs/incremental.md",
    manual_jobs: "docs/jobs.md",
    manual_kettle: "docs/kettle.md",
    manual_layouts: "docs/layouts.md",
    manual_odbc: "docs/odbc.md" with Sqlite,
    manual_partitioning: "docs/partitioning.md",
    manual_pipelines: "docs/pipelines.md",
    manual_projects: "docs/projects.md",
    manual_s3: "docs/s3.md" with S3,
    manual_scripts: "docs/scripts.md",
    manual_start: "docs/start.md",
    manual_tables: "docs/tables.md",
    manual_workflows: "docs/workflows.md",
    appending: "crates/anabranch/tests/scripts/appending.md",
    cluster: "crates/anabranch/tests/scripts/cluster.md",
    csv: "crates/anabranch/tests/scripts/csv.md",
    cursors: "crates/anabranch/tests/scripts/cursors.md",
    database_postgres: "crates/anabranch/tests/scripts/databases.md" with Postgres,
    database_mariadb: "crates/anabranch/tests/scripts/databases.md" with MariaDb,
    database_mysql: "crates/anabranch/tests/scripts/databases.md" with MySql,
    database_sqlite: "crates/anabranch/tests/scripts/databases.md" with Sqlite,
    documents: "crates/anabranch/tests/scripts/documents.md",
    drop_folders: "crates/anabranch/tests/scripts/drop_folders.md",
    errors: "crates/anabranch/tests/scripts/errors.md",
    excel: "crates/anabranch/tests/scripts/excel.md",
    expressions: "crates/anabranch/tests/scripts/expressions.md",
    flows: "crates/anabranch/tests/scripts/flows.md",
    formats: "crates/anabranch/tests/scripts/formats.md",
    guesses: "crates/anabranch/tests/scripts/guesses.md",
    hosted_postgres: "crates/anabranch/tests/scripts/hosted.md" with Postgres,
    hosted_mariadb: "crates/anabranch/tests/scripts/hosted.md" with MariaDb,
    hosted_mysql: "crates/anabranch/tests/scripts/hosted.md" with MySql,
    hosted_sqlite: "crates/anabranch/tests/scripts/hosted.md" with Sqlite,
    hosted_only_postgres: "crates/anabranch/tests/scripts/hosted_postgres.md" with Postgres,
    hosted_only_mariadb: "crates/anabranch/tests/scripts/hosted_mysql.md" with MariaDb,
    hosted_only_mysql: "crates/anabranch/tests/scripts/hosted_mysql.md" with MySql,
    hosted_only_sqlite: "crates/anabranch/tests/scripts/hosted_sqlite.md" with Sqlite,
    incremental: "crates/anabranch/tests/scripts/incremental.md",
    init: "crates/anabranch/tests/scripts/init.md",
    inputs: "crates/anabranch/tests/scripts/inputs.md",
    javascript: "crates/anabranch/tests/scripts/javascript.md",
    jobs_postgres: "crates/anabranch/tests/scripts/jobs.md" with Postgres,
    jobs_sqlite: "crates/anabranch/tests/scripts/jobs.md" with Sqlite,
    kettle: "crates/anabranch/tests/scripts/kettle.md",
    kettle_postgres: "crates/anabranch/tests/scripts/kettle_databases.md" with Postgres,
    kettle_mariadb: "crates/anabranch/tests/scripts/kettle_databases.md" with MariaDb,
    kettle_sqlite: "crates/anabranch/tests/scripts/kettle_databases.md" with Sqlite,
    kettle_queries_postgres: "crates/anabranch/tests/scripts/kettle_queries.md" with Postgres,
    kettle_queries_mariadb: "crates/anabranch/tests/scripts/kettle_queries.md" with MariaDb,
    kettle_queries_sqlite: "crates/anabranch/tests/scripts/kettle_queries.md" with Sqlite,
    kettle_queries_odbc: "crates/anabranch/tests/scripts/kettle_queries.md" with OdbcPostgres,
    kettle_jobs: "crates/anabranch/tests/scripts/kettle_jobs.md",
    kettle_steps: "crates/anabranch/tests/scripts/kettle_steps.md",
    kettle_loads_postgres: "crates/anabranch/tests/scripts/kettle_loads.md" with Postgres,
    kettle_loads_mariadb: "crates/anabranch/tests/scripts/kettle_loads.md" with MariaDb,
    kettle_loads_sqlite: "crates/anabranch/tests/scripts/kettle_loads.md" with Sqlite,
    mariadb: "crates/anabranch/tests/scripts/mariadb.md" with MariaDb,
    odbc: "crates/anabranch/tests/scripts/odbc.md" with OdbcSqlite,
    odbc_database_postgres: "crates/anabranch/tests/scripts/databases.md" with OdbcPostgres,
    odbc_database_mariadb: "crates/anabranch/tests/scripts/databases.md" with OdbcMariaDb,
    odbc_database_sqlite: "crates/anabranch/tests/scripts/databases.md" with OdbcSqlite,
    odbc_hosted_postgres: "crates/anabranch/tests/scripts/hosted.md" with OdbcPostgres,
    odbc_hosted_mariadb: "crates/anabranch/tests/scripts/hosted.md" with OdbcMariaDb,
    odbc_hosted_sqlite: "crates/anabranch/tests/scripts/hosted.md" with OdbcSqlite,
    odbc_warehouse_postgres: "crates/anabranch/tests/scripts/warehouse.md" with OdbcPostgres,
    odbc_warehouse_mariadb: "crates/anabranch/tests/scripts/warehouse.md" with OdbcMariaDb,
    odbc_warehouse_sqlite: "crates/anabranch/tests/scripts/warehouse.md" with OdbcSqlite,
    odbc_workflow_postgres: "crates/anabranch/tests/scripts/workflow_databases.md" with OdbcPostgres,
    odbc_workflow_mariadb: "crates/anabranch/tests/scripts/workflow_databases.md" with OdbcMariaDb,
    odbc_workflow_sqlite: "crates/anabranch/tests/scripts/workflow_databases.md" with OdbcSqlite,
    odbc_hosted_only_postgres: "crates/anabranch/tests/scripts/hosted_postgres.md" with OdbcPostgres,
    odbc_hosted_only_mariadb: "crates/anabranch/tests/scripts/hosted_mysql.md" with OdbcMariaDb,
    odbc_hosted_only_sqlite: "crates/anabranch/tests/scripts/hosted_sqlite.md" with OdbcSqlite,
    odbc_warehouse_only_postgres: "crates/anabranch/tests/scripts/warehouse_postgres.md" with OdbcPostgres,
    odbc_warehouse_only_mariadb: "crates/anabranch/tests/scripts/warehouse_mysql.md" with OdbcMariaDb,
    odbc_servers_postgres: "crates/anabranch/tests/scripts/odbc_servers.md" with OdbcPostgres,
    odbc_servers_mariadb: "crates/anabranch/tests/scripts/odbc_servers.md" with OdbcMariaDb,
    odbc_types_sqlite: "crates/anabranch/tests/scripts/sqlite.md" with OdbcSqlite,
    partitions: "crates/anabranch/tests/scripts/partitions.md",
    postgres: "crates/anabranch/tests/scripts/postgres.md" with Postgres,
    projects: "crates/anabranch/tests/scripts/projects.md",
    reshaping: "crates/anabranch/tests/scripts/reshaping.md",
    s3: "crates/anabranch/tests/scripts/s3.md" with S3,
    sqlite: "crates/anabranch/tests/scripts/sqlite.md" with Sqlite,
    tables: "crates/anabranch/tests/scripts/tables.md",
    table_history: "crates/anabranch/tests/scripts/table_history.md",
    targets: "crates/anabranch/tests/scripts/targets.md",
    verbs: "crates/anabranch/tests/scripts/verbs.md",
    warehouse_postgres: "crates/anabranch/tests/scripts/warehouse.md" with Postgres,
    warehouse_mariadb: "crates/anabranch/tests/scripts/warehouse.md" with MariaDb,
    warehouse_mysql: "crates/anabranch/tests/scripts/warehouse.md" with MySql,
    warehouse_sqlite: "crates/anabranch/tests/scripts/warehouse.md" with Sqlite,
    warehouse_only_postgres: "crates/anabranch/tests/scripts/warehouse_postgres.md" with Postgres,
    warehouse_only_mariadb: "crates/anabranch/tests/scripts/warehouse_mysql.md" with MariaDb,
    warehouse_only_mysql: "crates/anabranch/tests/scripts/warehouse_mysql.md" with MySql,
    workflows: "crates/anabranch/tests/scripts/workflows.md",
    workflow_postgres: "crates/anabranch/tests/scripts/workflow_databases.md" with Postgres,
    workflow_mariadb: "crates/anabranch/tests/scripts/workflow_databases.md" with MariaDb,
    workflow_sqlite: "crates/anabranch/tests/scripts/workflow_databases.md" with Sqlite,
}

fn in_sandbox(server: &[Kind], test: impl FnOnce(&Sandbox)) {
    match server.first() {
        Some(kind) => test(&Server::start(*kind).sandbox),
        None => test(&Sandbox::new()),
    }
}
