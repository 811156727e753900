//! The steps that work out fields from one row at a time.

mod calculator;
mod checksum;
mod concat;
pub(super) mod constant;
mod formula;
mod javascript;
mod mapper;
mod nulls;
mod random;
mod regex;
mod select;
mod sequence;
mod splitter;
mod strings;

use crate::step::translation::Translation;

pub(super) const STEPS: &[Translation] = &[
    Translation::new(
        "SelectValues",
        "select drop derive rename",
        select::translate,
    )
    .with_error_hop(),
    Translation::new("Constant", "derive", constant::translate),
    Translation::new("Calculator", "derive", calculator::translate),
    Translation::new("Formula", "derive", formula::translate),
    Translation::new(
        "ScriptValueMod ScriptValuesMod",
        "script",
        javascript::translate,
    )
    .with_error_hop(),
    Translation::new("Sequence", "derive query", sequence::counter),
    Translation::new("FieldsChangeSequence", "runs derive", sequence::within_runs),
    Translation::with_optional_input("RandomValue", "derive", random::translate),
    Translation::new("CheckSum", "derive", checksum::translate),
    Translation::new("Coalesce", "derive", nulls::coalesce),
    Translation::new("IfNull", "derive derive_each", nulls::if_null),
    Translation::new("NullIf", "derive", nulls::null_if),
    Translation::new("SetValueField", "derive", constant::set_to_field),
    Translation::new("SetValueConstant", "derive", constant::set_to_constant),
    Translation::new("ValueMapper", "derive", mapper::values),
    Translation::new("NumberRange", "derive", mapper::ranges),
    Translation::new("StringOperations", "derive", strings::operations),
    Translation::new("StringCut", "derive", strings::cut),
    Translation::new("ReplaceString", "derive", regex::replace),
    Translation::new("RegexEval", "derive", regex::evaluate),
    Translation::new("ConcatFields", "derive", concat::translate),
    Translation::new("FieldSplitter", "derive select", splitter::translate),
];
