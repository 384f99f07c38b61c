//! The tracer of a build without OpenTelemetry.

use klamm_client::batch::{HeaderBuf, Headers};

use crate::record::Meta;

#[derive(Clone)]
pub(crate) struct Tracer;

pub(crate) enum Span {}

impl Tracer {
    pub fn new(_: Option<&str>, _: &str) -> Self {
        Self
    }

    pub fn process(&self, _: &Meta) -> Option<Span> {
        None
    }

    pub fn process_all<'a>(&self, _: impl Iterator<Item = &'a Meta>) -> Option<Span> {
        None
    }

    pub fn create(&self, _: &str) -> Option<Span> {
        None
    }

    pub fn send(&self, _: &str, _: Headers<'_>, _: bool) -> Option<Span> {
        None
    }
}

impl Span {
    pub fn enter(&self) -> &Self {
        self
    }

    pub fn inject(&self, _: &mut HeaderBuf) {}

    pub fn adopt(&self, _: &mut Meta) {}

    pub fn written(&self, _: i32, _: i64) {}

    pub fn fail(&self, _: &str, _: String) {}
}
