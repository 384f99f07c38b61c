//! What the `dlq` commands share.

use klamm_dlq::{Client, Filter, State};

use crate::args::Filters;
use crate::payload::Payloads;
use crate::term::Out;

/// What every command works with.
pub struct Context<'a> {
    pub client: Client,
    pub payloads: Payloads,
    pub out: &'a mut Out,
}

impl Context<'_> {
    pub fn reading(&self, filters: &Filters) -> Filter {
        filters.remark_on_reasons();
        filters.reading(self.payloads.registry.as_ref())
    }

    pub fn writing(&self, filters: &Filters, open: &[State]) -> Filter {
        filters.remark_on_reasons();
        filters.writing(open, self.payloads.registry.as_ref())
    }
}
