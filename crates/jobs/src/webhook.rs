//! A job's webhooks: which URLs are taken, and how they are shown.

use anabranch_pipeline::{MASK, masked_parameter};
use itertools::Itertools;
use url::{Position, Url};

use crate::{Error, Result};

/// A part of a URL's path that has so many letters and digits is taken for a key, as in Slack's
/// URLs.
const KEY_LENGTH: usize = 20;

/// The variable that stands for the whole of a webhook's URL, if one does.
pub(crate) fn variable_in(webhook: &str) -> Option<&str> {
    webhook
        .strip_prefix("${env.")?
        .strip_suffix('}')
        .filter(|name| !name.is_empty() && !name.contains('}'))
}

/// Refuses a URL that cannot be posted to, or whose password would be stored.
pub(crate) fn check(text: &str) -> Result<()> {
    if text.contains(MASK) {
        return Err(Error::Invalid(format!(
            "the webhook's URL is a masked one; give it without `{MASK}`"
        )));
    }
    let has_password = |url: &Url| {
        url.password().is_some()
            || url
                .query_pairs()
                .any(|(name, value)| masked_parameter(&name, &value).is_some())
    };
    let is_plain = |url: Url| matches!(url.scheme(), "http" | "https") && !has_password(&url);
    if variable_in(text).is_some() || !text.contains("${") && Url::parse(text).is_ok_and(is_plain) {
        return Ok(());
    }
    Err(Error::Invalid(
        "a webhook is an http or https URL without a password, or ${env.NAME} for the whole of one that is secret"
            .into(),
    ))
}

/// The URL without what may be its key: the user, the values in the query, and the long parts of
/// the path.
pub(crate) fn masked(text: String) -> String {
    let Ok(url) = Url::parse(&text) else {
        return text;
    };
    let is_key =
        |part: &str| part.chars().filter(char::is_ascii_alphanumeric).count() >= KEY_LENGTH;
    if url.username().is_empty() && url.query().is_none() && !url.path().split('/').any(is_key) {
        return text;
    }
    let user = if url.username().is_empty() {
        String::new()
    } else {
        format!("{MASK}@")
    };
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let path = url
        .path()
        .split('/')
        .map(|part| if is_key(part) { MASK } else { part })
        .join("/");
    let option = |option: &str| {
        option
            .split_once('=')
            .map_or(MASK.to_owned(), |(name, _)| format!("{name}={MASK}"))
    };
    let query = url
        .query()
        .map(|query| format!("?{}", query.split('&').map(option).join("&")));
    format!(
        "{}://{user}{host}{path}{}",
        url.scheme(),
        query.unwrap_or_default()
    )
}
