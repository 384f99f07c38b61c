//! Makes one decoder's plan for each writer's schema. Its partitions share them.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::parse::parse;
use super::plan::{Node, Plan};
use super::resolve::resolve;
use super::units::{Units, guard_all};
use super::write::encode_default;
use crate::Unavailable;
use crate::notices::Notices;
use crate::registry::Schema;

pub(super) struct Planner {
    reader: Option<Result<Plan, Unavailable>>,
    /// Whether `bytes` at the root have a length.
    has_length: bool,
    notices: Notices,
    units: Mutex<Units>,
    made: Mutex<Vec<Weak<Plans>>>,
}

/// The plans for one writer's schema.
pub(super) struct Plans {
    writer: Arc<Schema>,
    /// It gives no time as an integer.
    first: Plan,
    /// It gives those whose unit has never changed.
    checked: OnceLock<Plan>,
    has_times: bool,
}

impl Plans {
    #[inline(always)]
    pub fn current(&self) -> &Plan {
        self.checked.get().unwrap_or(&self.first)
    }

    /// Whether `plan` may have refused a payload only because nobody has looked at the units of its times.
    pub fn is_provisional(&self, plan: &Plan) -> bool {
        self.has_times && std::ptr::eq(plan, &self.first)
    }
}

fn reader_plan(text: &str) -> Result<Plan, String> {
    let plan = parse(text, &[])?;
    for field in plan.records.iter().flat_map(|record| &record.fields) {
        encode_default(field, &plan.records).transpose().map_err(|error| format!("a default: {error}"))?;
    }
    Ok(plan)
}

impl Planner {
    pub fn new(reader_schema: Option<&str>, has_length: bool) -> Self {
        let refuse = |cause: String| Unavailable::new(format_args!("the Avro reader schema is not valid: {cause}"));
        let reader = reader_schema.map(|text| reader_plan(text).map_err(refuse));
        Self { reader, has_length, notices: Notices::default(), units: Mutex::default(), made: Mutex::default() }
    }

    pub fn reader(&self) -> Result<Option<&Plan>, Unavailable> {
        self.reader.as_ref().map(|reader| reader.as_ref().map_err(Clone::clone)).transpose()
    }

    pub fn plans_for(&self, writer: &Arc<Schema>) -> Result<Arc<Plans>, Unavailable> {
        let mut made = self.made.lock();
        made.retain(|plans| plans.strong_count() > 0);
        if let Some(plans) = made.iter().filter_map(Weak::upgrade).find(|plans| Arc::ptr_eq(&plans.writer, writer)) {
            return Ok(plans);
        }
        let (first, has_times) = self.plan(writer, None)?;
        let plans = Arc::new(Plans { writer: writer.clone(), first, checked: OnceLock::new(), has_times });
        made.push(Arc::downgrade(&plans));
        Ok(plans)
    }

    /// Settles the units of a writer's times, given the versions of its subject, oldest first.
    pub fn check_units<'a>(&self, plans: &'a Plans, versions: &[Arc<Schema>]) -> Result<&'a Plan, Unavailable> {
        let mut units = self.units.lock();
        if let Some(checked) = plans.checked.get() {
            return Ok(checked);
        }
        versions.iter().filter_map(|version| Plan::of(version).ok()).for_each(|version| units.learn(version));
        let (checked, _) = self.plan(&plans.writer, Some(&mut units))?;
        Ok(plans.checked.get_or_init(|| checked))
    }

    /// The plan, and whether the writer has any time in it.
    fn plan(&self, writer: &Schema, units: Option<&mut Units>) -> Result<(Plan, bool), Unavailable> {
        let reader = self.reader()?;
        let mut plan = Plan::of(writer).map_err(|cause| writer.unusable(&cause))?;
        if let (Node::Rest(meaning), true) = (&plan.root, self.has_length) {
            plan.root = Node::Bytes(*meaning);
        }
        let has_times = match units {
            Some(units) => {
                units.guard_changed(&mut plan.root, &mut plan.records);
                true
            }
            None => guard_all(&mut plan.root, &mut plan.records),
        };
        if let Some(reader) = reader {
            plan = resolve(&plan, reader, &self.notices);
        }
        plan.records.iter_mut().for_each(|record| record.notices = Some(self.notices.clone()));
        Ok((plan, has_times))
    }
}
