//! Where our SQL differs from DataFusion's. `dialect` lists the rewrites in their order.
pub(crate) mod arithmetic;
pub(crate) mod coercion;
pub(crate) mod conversion;
pub mod floats;
pub(crate) mod guard;
pub(crate) mod nested;
pub(crate) mod repairs;
pub(crate) mod subqueries;
pub(crate) mod sum;
pub(crate) mod times;
pub(crate) mod uniform;
pub(crate) mod values;
