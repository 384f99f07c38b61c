//! Which of a source record's headers still hold for its output.

/// Names are compared in lower case, with only their letters and digits. Longer ones are compared by their end.
const NAME_BYTES: usize = 48;

/// How the name of a credential ends.
const CREDENTIALS: &[&str] = &[
    "authorization",
    "authentication",
    "cookie",
    "password",
    "passwd",
    "secret",
    "credential",
    "credentials",
    "jwt",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "subscriptionkey",
    "apitoken",
    "authtoken",
    "accesstoken",
    "bearertoken",
    "csrftoken",
    "refreshtoken",
    "securitytoken",
    "sessiontoken",
    "xsrftoken",
];
const WHOLE_CREDENTIALS: &[&str] = &["auth", "xauth", "token", "xtoken", "idtoken", "xidtoken"];

/// How the name begins of a header that says what the key's bytes are: Confluent's, Spring's and Apicurio's.
const OF_KEY: &[&str] = &["keyschemaid", "keycontenttypeid", "keykeytypeid", "apicuriokey"];
/// The same for the value, with those of HTTP and CloudEvents. Spring's `__KeyTypeId__` types the keys of a map.
const OF_VALUE: &[&str] = &[
    "valueschemaid",
    "schemaid",
    "typeid",
    "keytypeid",
    "apicuriovalue",
    "contenttype",
    "contentencoding",
    "contentlength",
    "contentmd5",
    "contentdigest",
    "cedatacontenttype",
    "cedataschema",
];
/// What makes a record a timer.
const TIMER: &[u8] = b"klammtimer";

/// Which parts of the output differ from the source's.
#[derive(Clone, Copy)]
pub(crate) struct Changed {
    pub key: bool,
    pub value: bool,
}

/// Whether a header is neither a credential, nor about bytes that are no longer there.
pub(crate) fn is_carried(name: &[u8], value: Option<&[u8]>, changed: Changed) -> bool {
    let is_of_key = name == b"__Key_TypeId__";
    let mut buffer = [0; NAME_BYTES];
    let letters = name.iter().rev().filter(|byte| byte.is_ascii_alphanumeric());
    let length = buffer.iter_mut().rev().zip(letters).map(|(slot, byte)| *slot = byte.to_ascii_lowercase()).count();
    let name = &buffer[NAME_BYTES - length..];

    let begins = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
    let is_stale = if is_of_key || begins(OF_KEY) { changed.key } else { changed.value && begins(OF_VALUE) };
    let is_credential = CREDENTIALS.iter().any(|end| name.ends_with(end.as_bytes()))
        || WHOLE_CREDENTIALS.iter().any(|whole| name == whole.as_bytes())
        || value.and_then(|value| value.get(..7)).is_some_and(|start| start.eq_ignore_ascii_case(b"bearer "));
    !is_stale && !is_credential && name != TIMER
}
