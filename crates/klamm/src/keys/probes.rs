//! When each key whose downstream is overloaded is tried again. No I/O.
//!
//! Of a tenant's keys only one is tried, and its success releases the others.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use klamm_client::backoff::Backoff;
use klamm_client::env::Env;
use tokio::time::Instant;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));

/// So many probes of a partition can hang before another has to wait for them.
const AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Probes {
    due: BTreeSet<(Instant, u64)>,
    /// Each block that is probed, with its time and its failures.
    leads: HashMap<u64, (Instant, u32)>,
    tenants: HashMap<Box<str>, Tenant>,
    under_way: BTreeSet<u64>,
    /// No probe starts before this.
    not_before: Option<Instant>,
}

struct Tenant {
    lead: u64,
    others: BTreeSet<u64>,
}

impl Probes {
    /// How many keys and tenants are down.
    pub fn len(&self) -> usize {
        self.leads.len()
    }

    /// A block's downstream has refused. It says whether that is the first refusal of its key, or of its tenant.
    pub fn refused(
        &mut self,
        id: u64,
        tenant: Option<&str>,
        asked_until: Option<Instant>,
        now: Instant,
        env: &Env,
    ) -> bool {
        self.under_way.remove(&id);
        let new = || Tenant { lead: id, others: BTreeSet::new() };
        if let Some(Tenant { lead, others }) = tenant.map(|name| self.tenants.entry(name.into()).or_insert_with(new))
            && *lead != id
        {
            others.insert(id);
            let lead = *lead;
            if let Some(((due, failures), until)) = self.leads.get(&lead).copied().zip(asked_until)
                && !self.under_way.contains(&lead)
            {
                self.schedule(lead, due.max(until), failures);
            }
            return false;
        }
        let failures = self.leads.get(&id).map_or(0, |(_, failures)| *failures).saturating_add(1);
        self.schedule(id, asked_until.unwrap_or_else(|| now + env.jitter(BACKOFF.after(failures))), failures);
        failures == 1
    }

    /// A block is not to be probed any more. If its downstream `has_answered`, this gives its tenant's other blocks.
    pub fn leave(&mut self, id: u64, tenant: Option<&str>, has_answered: bool) -> BTreeSet<u64> {
        self.under_way.remove(&id);
        let known = self.leads.remove(&id).inspect(|(due, _)| _ = self.due.remove(&(*due, id)));
        let Some((name, mut tenant)) = tenant.and_then(|name| self.tenants.remove_entry(name)) else {
            return BTreeSet::new();
        };
        tenant.others.remove(&id);
        if let Some((due, failures)) = known {
            let Some(next) = (!has_answered).then(|| tenant.others.pop_first()).flatten() else { return tenant.others };
            tenant.lead = next;
            self.schedule(next, due, failures);
        }
        self.tenants.insert(name, tenant);
        BTreeSet::new()
    }

    /// When the next probe may start.
    pub fn next(&self) -> Option<Instant> {
        self.due
            .first()
            .filter(|_| self.under_way.len() < AT_ONCE)
            .map(|(due, _)| self.not_before.unwrap_or(*due).max(*due))
    }

    pub fn start(&mut self, now: Instant) -> Option<u64> {
        self.next().filter(|due| *due <= now)?;
        self.due.pop_first().map(|(_, id)| id).inspect(|id| _ = self.under_way.insert(*id))
    }

    pub fn is_under_way(&self, id: u64) -> bool {
        self.under_way.contains(&id)
    }

    /// Each probe that fails delays the next by this much, which bounds what many keys that are down cost.
    pub fn space(&mut self, gap: Duration, now: Instant) {
        self.not_before = Some(self.not_before.unwrap_or(now).max(now) + gap);
    }

    /// Every probe is due now, as an operator has asked.
    pub fn hurry(&mut self, now: Instant) {
        self.not_before = None;
        for (_, id) in std::mem::take(&mut self.due) {
            self.schedule(id, now, 1);
        }
    }

    fn schedule(&mut self, id: u64, due: Instant, failures: u32) {
        self.leads.insert(id, (due, failures)).inspect(|(old, _)| _ = self.due.remove(&(*old, id)));
        self.due.insert((due, id));
    }
}
