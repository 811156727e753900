//! The parameters of jobs and runs, which are stored and shown.

use std::collections::BTreeMap;

use anabranch_pipeline::masked_parameter;

use crate::{Error, Result};

/// Of all the parameters of one run, as JSON.
pub(crate) const MAX_PARAM_BYTES: usize = 64 << 10;

/// Parameters as they are shown. Those that an earlier release has stored may hold a password.
pub(crate) fn masked_params(mut params: BTreeMap<String, String>) -> BTreeMap<String, String> {
    for (name, value) in &mut params {
        if let Some(masked) = masked_parameter(name, value) {
            *value = masked;
        }
    }
    params
}

/// Parameters are stored and shown, so none may hold a password.
pub(crate) fn check_params(params: &BTreeMap<String, String>) -> Result<()> {
    if serde_json::to_string(params)?.len() > MAX_PARAM_BYTES {
        return Err(Error::Invalid(
            "a run's parameters may take 64 KiB in all".into(),
        ));
    }
    match params
        .iter()
        .find(|(name, value)| masked_parameter(name, value).is_some())
    {
        Some((name, _)) => Err(Error::Invalid(format!(
            "the parameter `{name}` holds a password, which would be stored; put it in the workers' environment, and use ${{env.NAME}} in the pipeline"
        ))),
        None => Ok(()),
    }
}
