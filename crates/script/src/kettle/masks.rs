//! Java's masks and regular expressions, for Kettle's functions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anabranch_masks::{NumberMask, Pattern, Rounding, TimeMask};
use chrono::DateTime;
use rquickjs::{Ctx, Exception, Function, Object, Result};

/// A script that makes its masks from the rows would otherwise fill the memory.
const MAX_CACHED: usize = 256;

/// What has been compiled, by its text.
struct Cache<T>(RefCell<HashMap<String, Rc<T>>>);

impl<T> Cache<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    fn get(
        &self,
        ctx: &Ctx<'_>,
        key: &str,
        compile: impl FnOnce() -> std::result::Result<T, String>,
    ) -> Result<Rc<T>> {
        let mut known = self.0.borrow_mut();
        if let Some(compiled) = known.get(key) {
            return Ok(compiled.clone());
        }
        if known.len() == MAX_CACHED {
            known.clear();
        }
        let compiled = Rc::new(compile().map_err(|cause| Exception::throw_range(ctx, &cause))?);
        known.insert(key.to_owned(), compiled.clone());
        Ok(compiled)
    }
}

/// Gives `host` functions that return `undefined` for a value that does not fit its mask.
pub(super) fn install<'js>(ctx: &Ctx<'js>, host: &Object<'js>) -> Result<()> {
    let masks = Cache::new();
    let parse_time = move |ctx: Ctx<'js>, text: String, mask: String| {
        let mask = masks.get(&ctx, &mask, || TimeMask::new(&mask))?;
        let time = mask.parse(&text);
        Result::Ok(time.map(|time| time.and_utc().timestamp_millis() as f64))
    };
    host.set("parseTime", Function::new(ctx.clone(), parse_time)?)?;

    let masks = Cache::new();
    let format_time = move |ctx: Ctx<'js>, millis: f64, mask: String| {
        let mask = masks.get(&ctx, &mask, || TimeMask::new(&mask))?;
        let time = DateTime::from_timestamp_millis(millis as i64).filter(|_| millis.is_finite());
        Result::Ok(time.map(|time| mask.format(time.naive_utc())))
    };
    host.set("formatTime", Function::new(ctx.clone(), format_time)?)?;

    let masks = Cache::new();
    let parse_number = move |ctx: Ctx<'js>, text: String, mask: String, symbols: String| {
        let key = format!("{symbols}{mask}");
        let mask = masks.get(&ctx, &key, || NumberMask::new(&mask, &symbols))?;
        Result::Ok(mask.parse_double(&text))
    };
    host.set("parseNumber", Function::new(ctx.clone(), parse_number)?)?;

    let masks = Cache::new();
    let format_number = move |ctx: Ctx<'js>, number: f64, mask: String, symbols: String| {
        let key = format!("{symbols}{mask}");
        let mask = masks.get(&ctx, &key, || NumberMask::new(&mask, &symbols))?;
        Result::Ok(mask.format_double(number, Rounding::HalfEven))
    };
    host.set("formatNumber", Function::new(ctx.clone(), format_number)?)?;

    let patterns = Cache::new();
    let groups = move |ctx: Ctx<'js>, text: String, pattern: String| {
        let pattern = patterns.get(&ctx, &pattern, || Pattern::new(&pattern))?;
        let owned = |groups: Vec<Option<&str>>| -> Vec<Option<String>> {
            groups.into_iter().map(|it| it.map(str::to_owned)).collect()
        };
        Result::Ok(pattern.captures(&text).map(owned))
    };
    host.set("groupsOf", Function::new(ctx.clone(), groups)?)?;

    let patterns = Cache::new();
    let replace_all = move |ctx: Ctx<'js>, text: String, pattern: String, template: String| {
        let pattern = patterns.get(&ctx, &pattern, || Pattern::new(&pattern))?;
        let replaced = pattern.replace_all(&text, &template);
        replaced.map_err(|cause| Exception::throw_range(&ctx, &cause))
    };
    host.set("replaceAll", Function::new(ctx.clone(), replace_all)?)
}
