//! The variables, the parameters and the scopes that a translation knows by name.

pub(crate) const PROJECT_HOME: &str = "PROJECT_HOME";
pub(crate) const TEMPORARY: &str = "java.io.tmpdir";
/// The parameter that holds the rows of a job's last result.
pub(crate) const RESULT_ROWS: &str = "result_rows";
/// The parameter that names the folder of the rows which pass between stages.
pub(crate) const CARRIED_ROWS: &str = "carried_rows";
pub(crate) const CARRIED_FOLDER: &str = "anabranch-rows-${run_id}";

pub(crate) fn is_built_in(name: &str) -> bool {
    [PROJECT_HOME, TEMPORARY].contains(&name)
}

/// Whether the user knows the variable, and it is none that a product or a translation makes.
pub(crate) fn is_of_user(name: &str) -> bool {
    !is_built_in(name)
        && !name.starts_with("Internal.")
        && !name.contains(' ')
        && ![RESULT_ROWS, CARRIED_ROWS].contains(&name)
}

/// The `scope` for one of Kettle's, as a job's entry means it.
pub(crate) fn scope_named(code: &str) -> &'static str {
    match code.split('_').next() {
        Some("current") => "workflow",
        Some("parent") => "parent",
        Some("gp") => "grandparent",
        _ => "root",
    }
}
