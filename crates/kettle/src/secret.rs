//! Tells by its name whether a value is a secret.

/// Whether a variable's value must stay out of the pipeline.
pub(crate) fn is_secret(name: &str) -> bool {
    let lower = name
        .to_lowercase()
        .replace("bypass", "")
        .replace("compass", "");
    let letters = lower.replace(|c: char| !c.is_alphabetic(), "");
    let is_telling = |word: &str| {
        word == "pw"
            || ["pass", "pwd", "token"]
                .iter()
                .any(|end| word.ends_with(end))
    };
    ["passw", "secret", "apikey", "accesskey", "privatekey"]
        .iter()
        .any(|word| letters.contains(word))
        || lower.split(|c: char| !c.is_alphabetic()).any(is_telling)
}
