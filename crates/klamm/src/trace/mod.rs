//! OpenTelemetry's spans. Without that feature, a tracer makes none.

#[cfg(not(feature = "opentelemetry"))]
mod off;
#[cfg(feature = "opentelemetry")]
mod otel;
mod parent;

#[cfg(not(feature = "opentelemetry"))]
pub(crate) use self::off::{Span, Tracer};
#[cfg(feature = "opentelemetry")]
pub(crate) use self::otel::{Span, Tracer};
pub(crate) use self::parent::TraceParent;
