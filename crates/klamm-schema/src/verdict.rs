//! The answers that a decoder or an encoder can give.

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::schema_id::SchemaId;

/// Bytes of a message or a path. Either may quote the payload, and the offset and schema id must still fit a header.
const MAX_TEXT: usize = 400;

/// `text`, with its middle left out if it is long. The end stays, since it mostly says what was expected.
pub(crate) fn clip(text: impl fmt::Display) -> String {
    // Room for most messages, so that writing one takes one allocation.
    let (shown, mut text) = (text, String::with_capacity(64));
    let _ = fmt::Write::write_fmt(&mut text, format_args!("{shown}"));
    if text.len() > MAX_TEXT {
        let (head, tail) = (text.floor_char_boundary(MAX_TEXT / 2), text.ceil_char_boundary(text.len() - MAX_TEXT / 2));
        text.replace_range(head..tail, "...");
        text.shrink_to_fit();
    }
    text
}

/// Puts a field's name, or an index in brackets, before a path. Of a long path, the end stays.
pub(crate) fn prepend(path: &mut String, step: &str) {
    if path.len() > MAX_TEXT {
        if !path.starts_with("...") {
            path.insert_str(0, "...");
        }
    } else if !step.is_empty() {
        // Most paths then take one allocation.
        path.reserve(step.len() + 24);
        if !path.is_empty() && !path.starts_with('[') {
            path.insert(0, '.');
        }
        path.insert_str(0, step);
    }
}

/// What became of a payload.
#[derive(Debug)]
#[non_exhaustive]
pub enum Verdict<T> {
    /// It is good.
    Decoded(T),
    /// It is of no interest. The record settles, and no step sees it.
    Skip,
    /// It is bad, and will be as bad on another try. The record becomes a dead letter.
    Invalid(Invalid),
    /// Nobody can tell now. The partition holds, and the payload is shown again after a back-off.
    Unavailable(Unavailable),
    /// The answer is on its way. The payload is shown again when the wait is over.
    Wait(Wait),
}

/// The value of a [`Verdict::Decoded`]; any other verdict is returned to the caller.
macro_rules! decoded {
    ($verdict:expr) => {
        match $verdict {
            $crate::Verdict::Decoded(value) => value,
            $crate::Verdict::Skip => return $crate::Verdict::Skip,
            $crate::Verdict::Invalid(invalid) => return $crate::Verdict::Invalid(invalid),
            $crate::Verdict::Unavailable(cause) => return $crate::Verdict::Unavailable(cause),
            $crate::Verdict::Wait(wait) => return $crate::Verdict::Wait(wait),
        }
    };
}
pub(crate) use decoded;

impl<T> Verdict<T> {
    /// Converts a decoded value, and keeps any other verdict.
    #[inline]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Verdict<U> {
        Verdict::Decoded(convert(decoded!(self)))
    }

    /// Passes a decoded value on to a further judgement, and keeps any other verdict.
    #[inline]
    pub fn and_then<U>(self, judge: impl FnOnce(T) -> Verdict<U>) -> Verdict<U> {
        judge(decoded!(self))
    }

    /// Names the schema of a bad payload.
    #[inline]
    pub(crate) fn under(self, schema_id: SchemaId) -> Self {
        match self {
            Self::Invalid(invalid) => Self::Invalid(invalid.under(schema_id)),
            other => other,
        }
    }
}

impl<T> From<Result<T, Invalid>> for Verdict<T> {
    #[inline]
    fn from(result: Result<T, Invalid>) -> Self {
        match result {
            Ok(value) => Self::Decoded(value),
            Err(invalid) => Self::Invalid(invalid),
        }
    }
}

impl<T> From<Result<T, Unavailable>> for Verdict<T> {
    fn from(result: Result<T, Unavailable>) -> Self {
        result.map_or_else(Self::Unavailable, Self::Decoded)
    }
}

/// The ways in which a payload can be bad. Each is a dead-letter reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InvalidKind {
    /// The bytes are not valid for their format or schema.
    Undecodable,
    /// The registry says, and keeps saying, that it has no such schema.
    UnknownSchema,
    /// The bytes are valid, but the program's type cannot hold them. An upgrade and a redrive cure it.
    Incompatible,
    /// The value is past a limit on depth, items or allocation.
    Limit,
}

/// Why a payload is bad.
#[derive(Clone, Debug)]
pub struct Invalid(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: InvalidKind,
    type_name: &'static str,
    message: Cow<'static, str>,
    path: String,
    offset: Option<usize>,
    schema_id: Option<SchemaId>,
    in_key: bool,
}

impl Invalid {
    /// A bad payload. The message should say what was expected.
    pub fn new(kind: InvalidKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self::typed("DecodeError", kind, message)
    }

    pub(crate) fn typed(type_name: &'static str, kind: InvalidKind, message: impl Into<Cow<'static, str>>) -> Self {
        let (message, path) = (message.into(), String::new());
        Self(Box::new(Details { kind, type_name, message, path, offset: None, schema_id: None, in_key: false }))
    }

    /// The first offset given stands, as it comes from nearest the fault.
    pub(crate) fn at(mut self, offset: usize) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }

    /// Says that what its path leads from is itself at `outer`.
    pub(crate) fn within(mut self, outer: impl AsRef<str> + Into<String>) -> Self {
        if self.0.path.is_empty() {
            self.0.path = outer.into();
        } else {
            prepend(&mut self.0.path, outer.as_ref());
        }
        self
    }

    pub(crate) fn under(mut self, schema_id: SchemaId) -> Self {
        self.0.schema_id = Some(schema_id);
        self
    }

    /// Bytes of our own making that do not fit their schema mean that the type does not.
    #[cfg(feature = "protobuf")]
    pub(crate) fn in_writing(mut self) -> Self {
        if self.0.kind == InvalidKind::Undecodable {
            self.0.kind = InvalidKind::Incompatible;
        }
        self
    }

    pub(crate) fn in_key(mut self) -> Self {
        self.0.in_key = true;
        self
    }

    /// The way in which it is bad.
    pub fn kind(&self) -> InvalidKind {
        self.0.kind
    }

    /// The schema that the payload names, if its framing could be read.
    pub fn schema_id(&self) -> Option<SchemaId> {
        self.0.schema_id
    }

    /// The error's type, as a dead letter gives it: `AvroError`, `JsonError`, `FramingError` and so on.
    pub fn type_name(&self) -> &'static str {
        self.0.type_name
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, path, offset, schema_id, in_key, .. } = &*self.0;
        if *in_key {
            f.write_str("in the key: ")?;
        }
        if !path.is_empty() {
            f.write_str("field ")?;
            f.write_str(path)?;
            f.write_str(": ")?;
        }
        f.write_str(message)?;
        match (offset, schema_id) {
            (Some(offset), Some(id)) => write!(f, " (at byte {offset}, schema id {id})"),
            (Some(offset), None) => write!(f, " (at byte {offset})"),
            (None, Some(id)) => write!(f, " (schema id {id})"),
            (None, None) => Ok(()),
        }
    }
}

impl std::error::Error for Invalid {}

/// Why a payload cannot be judged now.
#[derive(Clone, Debug)]
pub struct Unavailable(Arc<str>);

impl Unavailable {
    /// A cause for a hold. It is shown in status and logs, so it should say what to mend.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

/// A future that ends when it is worth showing the payload again.
pub struct Wait(Pin<Box<dyn Future<Output = ()> + Send>>);

impl Wait {
    /// Waits for `future`, which may be dropped unfinished if the partition is revoked.
    pub fn new(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }
}

impl Future for Wait {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(context)
    }
}

impl fmt::Debug for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Wait")
    }
}
