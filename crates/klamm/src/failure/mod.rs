//! What user code answers when a record did not go through, and how errors get their class.

mod outage;

use std::any::{Any, type_name};
use std::error::Error;
use std::fmt;
use std::time::Duration;

use klamm_dlq::mask_urls;

use self::outage::{chain, is_outage, is_overload_status};

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// Why a step or a handler did not succeed. Its [`FailureKind`] decides what happens to the record.
///
/// `?` turns any error into a failure. It is [overloaded](FailureKind::Overloaded) if it shows a downstream that is
/// down or throttling, and [transient](FailureKind::Transient) otherwise.
/// [`Pipeline::classify`](crate::Pipeline::classify) can overrule that.
///
/// It prints with the user part and query of each URL masked.
pub struct Failure(Box<Inner>);

struct Inner {
    class: Class,
    error: BoxError,
    type_name: &'static str,
    /// Whether it is a verdict on the record that no downstream had a part in.
    is_validation: bool,
}

#[derive(Clone, Debug)]
struct Class {
    kind: FailureKind,
    /// Whether user code chose the kind.
    chosen: bool,
    retry_after: Option<Duration>,
    index: Option<usize>,
    is_for_key: bool,
    tenant: Option<Box<str>>,
    lets_key_pass: bool,
}

impl Class {
    fn new(kind: FailureKind, chosen: bool) -> Self {
        Self { kind, chosen, retry_after: None, index: None, is_for_key: false, tenant: None, lets_key_pass: false }
    }
}

/// What happens to a record that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The record is at fault. It becomes a dead letter at once.
    Permanent,
    /// The downstream is at fault. The partition pauses, and the record never becomes a dead letter.
    Overloaded,
    /// Either may be at fault. The record is tried again in place, and becomes a dead letter if that does not help.
    Transient,
    /// The record came early. It goes to the parking lot if there is one, and counts as transient otherwise.
    NotReady,
}

impl Failure {
    /// The record can never succeed as it is: dead-letter it.
    pub fn permanent(error: impl Into<BoxError> + 'static) -> Self {
        Self::chosen(FailureKind::Permanent, error)
    }

    /// The downstream cannot take more now: pause, for however long that lasts.
    pub fn overloaded(error: impl Into<BoxError> + 'static) -> Self {
        Self::chosen(FailureKind::Overloaded, error)
    }

    /// Another attempt may succeed: try again in place.
    pub fn transient(error: impl Into<BoxError> + 'static) -> Self {
        Self::chosen(FailureKind::Transient, error)
    }

    /// The record depends on something that has not happened yet.
    pub fn not_ready(error: impl Into<BoxError> + 'static) -> Self {
        Self::chosen(FailureKind::NotReady, error)
    }

    /// Classifies an HTTP status.
    ///
    /// 2xx is success. 401, 403, 408, 429 and 502 to 504 are overload, since no record is to blame for them. Other 5xx are
    /// transient, and the rest are permanent.
    pub fn check_status(status: u16) -> Result<(), Self> {
        let kind = match status {
            200..=299 => return Ok(()),
            _ if is_overload_status(status) => FailureKind::Overloaded,
            500..=599 => FailureKind::Transient,
            _ => FailureKind::Permanent,
        };
        Err(Self::chosen(kind, HttpStatus(status)))
    }

    /// Makes no further call for this partition before `delay` has passed. After overload the other partitions wait
    /// too, for a minute at most. With [`for_key`](Self::for_key) only that key waits.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.class.retry_after = Some(delay.min(crate::LONGEST_WAIT));
        self
    }

    /// Blames the record at `index` of a [`Batch`](crate::Batch). The others are sent again without it.
    #[must_use]
    pub fn at(mut self, index: usize) -> Self {
        self.0.class.index = Some(index);
        self
    }

    /// Says that only the downstream of this record's key is overloaded. Under
    /// [`keep_key_order`](crate::Pipeline::keep_key_order) the record is deferred and probed, and other keys go on.
    ///
    /// It changes nothing for a failure of another kind, so `check_status(code).map_err(Failure::for_key)` works.
    #[must_use]
    pub fn for_key(mut self) -> Self {
        self.0.class.is_for_key = true;
        self
    }

    /// As [`for_key`](Self::for_key), where many keys have one downstream. Those that fail with one name share their
    /// probes and their waits, and are released together. Up to 100 bytes of the name count.
    #[must_use]
    pub fn for_tenant(mut self, name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.0.class.tenant = Some(name[..name.floor_char_boundary(100)].into());
        self.for_key()
    }

    /// Under [`keep_key_order`](crate::Pipeline::keep_key_order), the record's dead letter blocks nothing. That is for
    /// a refusal which a later record of the key may cure, as a deposit does an overdraft.
    #[must_use]
    pub fn let_key_pass(mut self) -> Self {
        self.0.class.lets_key_pass = true;
        self
    }

    /// What happens to the record.
    pub fn kind(&self) -> FailureKind {
        self.0.class.kind
    }

    /// An ordinary error that keeps this failure's class, also inside `anyhow` or tower's boxed errors.
    pub fn into_error(self) -> impl Error + Send + Sync + 'static {
        Classified(Marker(self))
    }

    fn chosen<E: Into<BoxError> + 'static>(kind: FailureKind, error: E) -> Self {
        let class = Class::new(kind, true);
        Self(Box::new(Inner { class, error: boxed(error), type_name: type_name::<E>(), is_validation: false }))
    }

    /// A check refused the record, with an error of the type `E`.
    pub(crate) fn validation<E: fmt::Display>(error: E) -> Self {
        let mut failure = Self::permanent(error.to_string());
        failure.0.type_name = type_name::<E>();
        failure.0.is_validation = true;
        failure
    }

    pub(crate) fn is_validation(&self) -> bool {
        self.0.is_validation
    }

    /// Lets `classify` choose the kind, unless user code already has.
    pub(crate) fn classify(&mut self, classify: impl FnOnce(&(dyn Error + 'static)) -> Option<FailureKind>) {
        if !self.0.class.chosen {
            self.0.class.kind = classify(&*self.0.error).unwrap_or(self.0.class.kind);
        }
    }

    pub(crate) fn delay(&self) -> Option<Duration> {
        self.0.class.retry_after
    }

    pub(crate) fn is_for_key(&self) -> bool {
        self.0.class.is_for_key
    }

    pub(crate) fn tenant(&self) -> Option<&str> {
        self.0.class.tenant.as_deref()
    }

    pub(crate) fn lets_key_pass(&self) -> bool {
        self.0.class.lets_key_pass
    }

    /// klamm cancelled a call that had taken this long.
    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::overloaded(TimedOut(limit))
    }

    pub(crate) fn is_time_out(&self) -> bool {
        self.0.error.is::<TimedOut>()
    }

    pub(crate) fn index(&self) -> Option<usize> {
        self.0.class.index
    }

    pub(crate) fn type_name(&self) -> &'static str {
        self.0.type_name
    }

    /// The error as it came, with nothing masked.
    pub(crate) fn error(&self) -> &(dyn Error + 'static) {
        &*self.0.error
    }
}

impl<E: Into<BoxError> + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = match boxed(error).downcast::<Classified>() {
            Ok(classified) => return classified.0.0,
            Err(error) => error,
        };
        let carried =
            chain(&*error).find_map(|cause| cause.downcast_ref::<Marker>()).map(|marker| marker.0.0.class.clone());
        let class = carried.unwrap_or_else(|| {
            let kind = if is_outage(&*error) { FailureKind::Overloaded } else { FailureKind::Transient };
            Class::new(kind, false)
        });
        Self(Box::new(Inner { class, error, type_name: type_name::<E>(), is_validation: false }))
    }
}

/// The usual conversion of an `anyhow::Error` hides the type of its top error, and with it the class.
fn boxed<E: Into<BoxError> + 'static>(error: E) -> BoxError {
    let mut error = Some(error);
    let anyhow = (&mut error as &mut dyn Any).downcast_mut::<Option<anyhow::Error>>().and_then(Option::take);
    match (anyhow, error) {
        (Some(anyhow), _) => anyhow.reallocate_into_boxed_dyn_error_without_backtrace(),
        (None, Some(error)) => error.into(),
        (None, None) => unreachable!("the error is taken only if it is anyhow's"),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&mask_urls(&self.0.error.to_string()))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = format!("{:?}", self.0.error);
        f.debug_tuple("Failure").field(&self.kind()).field(&format_args!("{}", mask_urls(&error))).finish()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no answer within the time-out of {0:?}")]
struct TimedOut(Duration);

#[derive(Debug, thiserror::Error)]
#[error("HTTP status {0}")]
struct HttpStatus(u16);

/// The class travels as a cause, because wrappers keep causes even where they hide the top error.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.0)]
struct Classified(#[source] Marker);

#[derive(Debug)]
struct Marker(Failure);

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "classified as {:?}", self.0.kind())
    }
}

impl Error for Marker {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.0.error.source()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use anyhow::Context;

    use super::FailureKind::*;
    use super::*;

    fn refused() -> io::Error {
        io::ErrorKind::ConnectionRefused.into()
    }

    #[test]
    fn statuses_get_their_documented_class() {
        let kind = |status| Failure::check_status(status).err().map(|failure| failure.kind());
        assert_eq!([200, 204, 299].map(kind), [None; 3]);
        assert_eq!([401, 403, 408, 429, 502, 503, 504].map(kind), [Some(Overloaded); 7]);
        assert_eq!([500, 501, 505, 599].map(kind), [Some(Transient); 4]);
        assert_eq!([100, 301, 400, 404, 409, 422, 600].map(kind), [Some(Permanent); 7]);
    }

    #[test]
    fn a_failed_connection_is_overload_however_it_is_wrapped() {
        assert_eq!(Failure::from(refused()).kind(), Overloaded);
        assert_eq!(Failure::from(io::Error::other(refused())).kind(), Overloaded);
        assert_eq!(Failure::from(BoxError::from(refused())).kind(), Overloaded);
        assert_eq!(Failure::from(anyhow::Error::from(refused())).kind(), Overloaded);
        assert_eq!(Failure::from(Err::<(), _>(refused()).context("posting").unwrap_err()).kind(), Overloaded);
    }

    #[test]
    fn any_other_error_is_transient() {
        assert_eq!(Failure::from(io::Error::from(io::ErrorKind::NotFound)).kind(), Transient);
        assert_eq!(Failure::from("connection refused").kind(), Transient);
    }

    #[test]
    fn a_failure_prints_no_secret_of_a_url() {
        let failure = Failure::from("no answer from https://me:SECRET@bank/pay?key=SECRET");
        assert_eq!(failure.to_string(), "no answer from https://***@bank/pay?***");
        assert!(!format!("{failure:?}").contains("SECRET"));
    }

    #[test]
    fn a_class_survives_other_error_types() {
        let error = || Failure::permanent("no such account").at(3).retry_after(Duration::from_secs(2)).into_error();
        let failures = [
            Failure::from(error()),
            Failure::from(BoxError::from(error())),
            Failure::from(anyhow::Error::from(error())),
            Failure::from(anyhow::Error::from(error()).context("posting")),
            Failure::from(BoxError::from(anyhow::Error::from(error()))),
        ];
        for mut failure in failures {
            failure.classify(|_| Some(Overloaded));
            assert_eq!((failure.kind(), failure.index()), (Permanent, Some(3)));
            assert_eq!(failure.delay(), Some(Duration::from_secs(2)));
        }
    }
}
