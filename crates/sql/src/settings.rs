//! The settings under which DataFusion's functions and operators run.

use std::sync::LazyLock;

use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::prelude::SessionConfig;

pub fn config() -> SessionConfig {
    static CONFIG: LazyLock<SessionConfig> = LazyLock::new(|| {
        let mut config = SessionConfig::new();
        config.options_mut().execution.time_zone = Some("UTC".to_owned());
        config
    });
    CONFIG.clone()
}

pub fn props() -> ExecutionProps {
    let mut props = ExecutionProps::new();
    props.config_options = Some(config().options().clone());
    props
}
