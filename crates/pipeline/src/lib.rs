//! The pipeline file format.
//!
//! A file's text becomes a tree of YAML nodes that remember their place (`yaml`).
//! [`Document::parse`] reads the parts that all pipelines share from that tree: parameters,
//! partition schemas, and each step's name, inputs and copies. A verb's value stays a tree until
//! the engine, which owns the verbs, asks for it with [`Document::decode`]. That is when `${name}`
//! is substituted, so a parameter can never change the shape of the file.
//!
//! The project's file and the blocks are `includes`, which are read from disk before. Each file has its own
//! parameters and its own folder, and a node's place says which file it is in (`sources`).
//!
//! Nothing here stops at the first mistake: each one becomes a [`Diagnostic`], and parsing goes on.

pub mod choice;
mod declarations;
mod declared_type;
mod decode;
mod diagnostic;
mod document;
mod includes;
mod json_schema;
mod moment;
mod params;
mod partition_schema;
mod period;
mod project;
pub mod quote;
mod reserved;
mod root;
mod secrets;
mod sources;
mod substitution;
mod types;
mod values;
mod yaml;

pub use declared_type::DeclaredType;
pub use diagnostic::{Diagnostic, DiagnosticKind, Span};
pub use document::{
    Document, Input, Scope, Step, Test, VerbShape, decode_settings, expected_step, in_order,
};
pub use includes::{Includes, PROJECT_FILE, TestChoice, read_plain_file, read_text};
pub use json_schema::{Keys, json_schema};
pub use moment::moment;
pub use params::{Parameter, Parameters, RunIdentity, parameter_name};
pub use partition_schema::{MAX_PARTITIONS, PartitionCount, PartitionSchema};
pub use period::{Length, Period};
pub use project::{Preferences, Size};
pub use root::{Invocation, Root, has_top_key, is_workflow};
pub use secrets::{
    ABBREVIATED_LENGTH, MASK, MaskedSource, Secrets, holds_password, masked_parameter,
};
pub use sources::{SourceFile, SourceMap};
pub use substitution::{Piece, RESERVED_IN_URL};
pub use types::ColumnType;
pub use values::{
    Argument, Cell, Connection, FilePattern, ListOrMap, Map, Name, PathOr, PathTemplate, Spanned,
    Sql, Term, Url,
};
pub use yaml::{MAX_FILE_BYTES, Node, as_json};
