//! The functions on text and bytes.

use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, Operator, lit};

use super::{Entry, ScalarForm, constant_text, first, printing};
use crate::typing::Typer;

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "character_length(text)" | "len" => "the number of characters, or of a list's items", length;
    "octet_length(text)" | "strlen" => "the number of bytes", octet_length;
    "bit_length(text)" => "the number of bits";
    "lower(text)" | "lcase" => "the text in lower case, character by character";
    "upper(text)" | "ucase" => "the text in upper case, character by character; `ß` gives `SS`";
    "full_upper(text)" => "the text in upper case by Unicode's full rules, as in Java: `ﬁ` gives `FI`";
    "initcap(text)" => "each word with a capital first letter";
    "fold_case(value)" => "text in lower case by Unicode's full rules, as in Java, and any other type unchanged";
    "btrim(text [, characters])" => "the text without spaces, or those characters, at either end";
    "ltrim(text [, characters])" => "as `btrim`, but at the start only";
    "rtrim(text [, characters])" => "as `btrim`, but at the end only";
    "lpad(text, length [, filler])" => "the text filled up on the left, or cut, to that length", |typer, it| padded(typer, "lpad", it);
    "rpad(text, length [, filler])" => "as `lpad`, filled up on the right", |typer, it| padded(typer, "rpad", it);
    "left(text, count)" => "the first characters; with a negative count, all but the last";
    "right(text, count)" => "the last characters; with a negative count, all but the first";
    "substr(text, start [, count])" => "a part of the text, whose first character is at 1. With a pattern for `start`, its first group", substring;
    "substr_index(text, delimiter, count)" => "what comes before that occurrence of the delimiter; with a negative count, after it";
    "overlay(text, new, start [, count])" => "the text with a part replaced";
    "strpos(text, part)" => "where the part first stands, from 1, or else 0";
    "find_in_set(text, items)" => "the text's place among items with commas between them, or else 0";
    "contains(text, part)" => "whether the text holds the part";
    "starts_with(text, part)" | "prefix" => "whether it starts so";
    "ends_with(text, part)" | "suffix" => "whether it ends so";
    "concat(value [, ...])" => "the values joined, without the nulls";
    "concat_ws(separator, value [, ...])" => "as `concat`, with a separator between them";
    "format(template [, value, ...])" => "a constant template with each `%s` or `{}` filled in", printing::format;
    "printf(template [, value, ...])" => "a constant template with each `%s`, `%d` and `%f` filled in, as in `%-8s`, `%05d` and `%.2f`", printing::printf;
    "repeat(text, count)" => "the text so many times";
    "reverse(text)" => "the characters backwards";
    "replace(text, old, new)" => "the text with each `old` replaced";
    "translate(text, old, new)" => "the text with each character of `old` replaced by its counterpart in `new`";
    "split(text, delimiter [, quote [, escape]])" | "string_split" | "str_split" => "[a list](functions.md#text) of the parts";
    "split_part(text, delimiter, position)" => "one part, counted from 1, or backwards from -1";
    "string_to_array(text, delimiter [, missing])" => "a list of the parts, in which `missing` is null";
    "ascii(text)" | "unicode" | "ord" => "the code of the first character";
    "chr(code)" => "the character with that code";
    "regexp_like(text, pattern [, flags])" | "regexp_matches" => "whether the pattern matches somewhere";
    "regexp_count(text, pattern [, start [, flags]])" => "the number of matches";
    "regexp_instr(text, pattern [, start [, n [, flags [, group]]]])" => "where a match starts, or else 0";
    "regexp_match(text, pattern [, flags])" => "a list of the first match's groups, or null";
    "regexp_extract(text, pattern [, group [, flags]])" => "the first match or one of its groups, or else `''`";
    "regexp_substr(text, pattern)" => "the first match, or else null", first_match;
    "regexp_replace(text, pattern, replacement [, flags])" => "the text with the first match replaced, or with the flag `g` each. `\\1` is a group";
    "regexp_split_to_table(text, pattern [, flags])" => "in a query, a row for each part between matches", |typer, it| super::call(typer, "unnest", vec![typer.call("regexp_split_to_array", it)?]);
    "regexp_split_to_array(text, pattern [, flags])" | "string_split_regex" => "a list of the parts between matches";
    "matches(text, pattern)" => "whether all of the text matches a [Java pattern](functions.md#regular-expressions)";
    "match_groups(text, pattern)" => "a list of the groups of a Java pattern";
    "replace_all(text, pattern, replacement)" => "the text with each match of a Java pattern replaced";
    "regexp_split(text, pattern)" => "a list of the parts between matches of a Java pattern";
    "levenshtein(a, b)" => "the number of edits between two texts";
    "damerau_levenshtein(a, b)" => "as `levenshtein`, where a swap of neighbours is one edit";
    "jaro(a, b)" => "the likeness of two texts, from 0 to 1";
    "jaro_winkler(a, b)" => "as `jaro`, with more weight on the start";
    "soundex(text)" => "the American Soundex code";
    "escape_html(text)" => "the text with the entities of HTML 4, and numbers for other characters beyond ASCII";
    "escape_xml(text)" => "the text with XML's entities";
    "unescape_xml(text)" => "the text with XML's escapes undone";
    "xpath_values(xml, path [, inner])" => "a list of the texts that an XPath finds, or that `inner` finds from each of those nodes";
    "to_hex(integer)" => "the integer in hexadecimal";
    "hex(value)" => "an integer, a text or bytes in upper-case hexadecimal", hex;
    "encode(bytes, format)" => "the bytes as `'hex'` or `'base64'`", encode;
    "decode(text, format)" => "the bytes that such a text stands for";
    "to_base64(bytes)" | "base64" => "the bytes in Base64", |typer, it| encode(typer, [it, vec![lit("base64")]].concat());
    "from_base64(text)" => "the bytes that Base64 stands for", |typer, it| typer.call("decode", [it, vec![lit("base64")]].concat());
    "byte_values(value)" => "a list of the bytes";
    "md5(value)" => "the MD5 hash, in hexadecimal";
    "sha1(value)" => "the SHA-1 hash, as bytes";
    "sha224(value)" => "the SHA-224 hash, as bytes";
    "sha256(value)" => "the SHA-256 hash, as bytes";
    "sha384(value)" => "the SHA-384 hash, as bytes";
    "sha512(value)" => "the SHA-512 hash, as bytes";
    "digest(value, algorithm)" => "the hash of that name, as bytes; also `'blake2s'`, `'blake2b'` and `'blake3'`";
    "crc32(value)" => "the CRC-32 checksum";
    "adler32(value)" => "the Adler-32 checksum";
};

fn length(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    match typer.type_of(&arguments[0])? {
        DataType::List(_) => typer.call("array_length", arguments),
        DataType::Binary => octet_length(typer, arguments),
        _ => typer.call("character_length", arguments),
    }
}

fn octet_length(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    match typer.type_of(&arguments[0])? {
        DataType::Binary => length(typer, vec![typer.call("byte_values", arguments)?]),
        _ => typer.call("octet_length", arguments),
    }
}

/// DataFusion would reserve room for a negative length.
fn padded(typer: &Typer, function: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
    let length = arguments[1].clone();
    let is_negative = typer.binary(length.clone(), Operator::Lt, lit(0_i64))?;
    arguments[1] = typer.case(vec![(is_negative, lit(0_i64))], Some(length))?;
    typer.call(function, arguments)
}

/// A text in the place of the start is a pattern.
fn substring(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    if constant_text(&arguments[1]).is_some_and(|start| start.trim().parse::<i64>().is_ok()) {
        return plan_err!("a quoted number may be a start or a pattern; write it without quotes");
    }
    if arguments.len() > 2 || !typer.type_of(&arguments[1])?.is_string() {
        return typer.call("substr", arguments);
    }
    let groups = typer.call("regexp_match", arguments)?;
    typer.call("array_element", vec![groups, lit(1_i64)])
}

fn first_match(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let matches = typer.call("regexp_like", arguments.clone())?;
    typer.case(
        vec![(matches, typer.call("regexp_extract", arguments)?)],
        None,
    )
}

fn hex(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [value] = first(&arguments);
    let lower = match typer.type_of(&value)?.is_integer() {
        true => typer.call("to_hex", arguments)?,
        false => typer.call("encode", vec![value, lit("hex")])?,
    };
    typer.call("upper", vec![lower])
}

/// DataFusion's `base64` leaves out the final `=`.
fn encode(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    if constant_text(&arguments[1]) == Some("base64") {
        arguments[1] = lit("base64pad");
    }
    typer.call("encode", arguments)
}
