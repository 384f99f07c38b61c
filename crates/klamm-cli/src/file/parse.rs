//! Reads a file of repairs. It knows nothing of the DLQ's contents.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use klamm_client::batch::HeaderBuf;
use serde_json::value::RawValue;

use super::bytes::{Object, compact, take};
use super::letter_id;
use super::line::DESCRIPTIVE;

/// The file is held in memory. This is some 300,000 letters, far more than anyone repairs at once.
const MAX_FILE_BYTES: u64 = 512 << 20;

/// One line.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub line: usize,
    pub dlq: Option<String>,
    pub dlq_id: Option<String>,
    pub key: Content,
    pub value: Content,
    pub headers: Option<HeaderBuf>,
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Absent,
    Bytes(Option<Vec<u8>>),
    /// JSON to encode, and the schema id that the line names.
    Decoded(String, Option<String>),
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let too_large = || format!("it is over {} MiB; split it, or export fewer letters", MAX_FILE_BYTES >> 20);
    let input: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        let file = std::fs::File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, too_large());
        Box::new(file)
    };
    let mut bytes = Vec::new();
    ensure!(input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_FILE_BYTES, too_large());
    Ok(bytes)
}

/// An object may span lines, as `jq` prints it.
pub(super) fn parse(bytes: &[u8]) -> Result<BTreeMap<(i32, i64), Entry>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        bail!("line {line}: this is not UTF-8 text; save the file as UTF-8");
    }
    let mut stream = serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>();
    let (mut entries, mut line, mut counted) = (BTreeMap::<_, Entry>::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_ascii_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let Some(json) = stream.next() else { return Ok(entries) };
        let json = json.map_err(|error| anyhow!("line {line}: this is not JSON: {error}"))?;
        let (id, entry) = entry(json, line).with_context(|| format!("line {line}"))?;
        if let Some(earlier) = entries.insert(id, entry) {
            bail!("line {line}: letter {}:{} is on line {} too; keep one", id.0, id.1, earlier.line);
        }
    }
}

fn entry(json: &RawValue, line: usize) -> Result<((i32, i64), Entry)> {
    let advice =
        "expected one JSON object a line, as `klamm dlq export` writes; for an array, pipe it through `jq -c '.[]'`";
    let mut object: Object = serde_json::from_str(json.get()).ok().context(advice)?;
    let id = text(&mut object, "id")?;
    let entry = Entry {
        line,
        dlq: text(&mut object, "dlq")?,
        dlq_id: text(&mut object, "dlq_id")?,
        key: content(&mut object, "key")?,
        value: content(&mut object, "value")?,
        headers: object.remove("headers").map(|json| headers(&json)).transpose()?,
    };
    // A misspelt field would otherwise send the old payload without a word.
    if let Some(name) = object.keys().find(|name| !DESCRIPTIVE.contains(&name.as_str())) {
        bail!("there is no field {name:?}; a repair has id, and any of key, value and headers");
    }
    Ok((letter_id(&id.context("it has no id")?).map_err(|advice| anyhow!(advice))?, entry))
}

fn text(object: &mut Object, name: &str) -> Result<Option<String>> {
    let Some(json) = object.remove(name) else { return Ok(None) };
    serde_json::from_str(json.get()).ok().with_context(|| format!("{name} must be a string"))
}

fn content(object: &mut Object, name: &str) -> Result<Content> {
    // Tools that hold numbers as floats write 7 as 7.0.
    let plain = |id: Box<RawValue>| id.get().trim_matches('"').trim().trim_end_matches(".0").to_owned();
    let id = object.remove(&format!("{name}_schema_id")).map(plain);
    match (take(object, name)?, object.remove(&format!("{name}_decoded"))) {
        (Some(_), Some(_)) => bail!("it has {name}_decoded beside {name} or {name}_base64; keep one"),
        (None, Some(json)) => Ok(Content::Decoded(compact(json.get()), id.filter(|id| id != "null"))),
        (Some(bytes), None) => Ok(Content::Bytes(bytes)),
        (None, None) => Ok(Content::Absent),
    }
}

fn headers(json: &RawValue) -> Result<HeaderBuf> {
    const FORM: &str = r#"headers must be a list of {"name": ..., "value": ...}"#;
    let mut headers = HeaderBuf::default();
    for mut object in serde_json::from_str::<Vec<Object>>(json.get()).ok().context(FORM)? {
        let (name, value) = (take(&mut object, "name").context(FORM)?, take(&mut object, "value").context(FORM)?);
        ensure!(object.is_empty(), FORM);
        headers.push(name.flatten().context(FORM)?, value.context(FORM)?.as_deref());
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "{\"id\":\"0:1\",\"value\":\"é\"}\n{\"id\":\"2:3\",\"value_decoded\":{\"a\":1.10},\"state\":\"pending\"}\n";

    fn values(bytes: &[u8]) -> Vec<Content> {
        parse(bytes).unwrap().into_values().map(|entry| entry.value).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [Content::Bytes(Some("é".into())), Content::Decoded(r#"{"a":1.10}"#.into(), None)];
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}\r\n", CLEAN.replace('\n', " \r\n\r\n")).into_bytes();
        for bytes in [CLEAN.into(), utf16, windows, CLEAN.replace('{', "{\n  ").trim().into()] {
            assert_eq!(values(&bytes), expected);
        }
    }

    #[test]
    fn a_schema_id_may_be_a_float_or_text() {
        for id in ["70", "70.0", "\" 70\""] {
            let line = format!(r#"{{"id": "0:0", "value_decoded": 1, "value_schema_id": {id}}}"#);
            assert_eq!(values(line.as_bytes()), [Content::Decoded("1".into(), Some("70".into()))]);
        }
    }

    #[test]
    fn an_error_names_its_line() {
        let cases: [(&[u8], &str); 9] = [
            (b"{\"id\":\"0:2\",\"value\":\"x}\n{}", "not JSON"),
            (b"{\"id\":\"0:2\",\"vaule\":\"x\"}", "no field \"vaule\""),
            (b"{\"id\":\"0:1\"}", "on line 1 too"),
            (b"{\"value\":\"x\"}", "no id"),
            (b"{\"id\":\"0:2\",\"value\":{}}", "value_decoded"),
            (b"{\"id\":\"0:2\",\"value_base64\":\"!\"}", "not base64"),
            (b"{\"id\":\"0:2\",\"value\":null,\"value_decoded\":1}", "keep one"),
            (b"{\"id\":\"0:2\",\"headers\":{\"a\":\"b\"}}", "list of"),
            (b"{\"id\":\"0:2\",\"value\":\"\xe9\"}", "not UTF-8"),
        ];
        for (line, expected) in cases {
            let error = format!("{:#}", parse(&[CLEAN.as_bytes(), b"\n", line].concat()).unwrap_err());
            assert!(error.starts_with("line 4: ") && error.contains(expected), "{error}");
        }
    }
}
