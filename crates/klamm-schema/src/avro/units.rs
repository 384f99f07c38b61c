//! Keeps a time that is read as an integer in one unit, whichever version of the schema wrote it.
//!
//! An integer does not say what it counts. The oldest version that has a field sets its unit, so that every partition
//! and every restart agree, and a record in another unit is `incompatible`.

use std::collections::BTreeMap;

use super::plan::{Node, Plan, Record, short};
use super::time::Unit;

/// A record's short name and a field's name.
type Place = (String, String);

/// The units that each place had first. A union may have two.
#[derive(Default)]
pub(super) struct Units(BTreeMap<Place, Vec<Unit>>);

/// Calls `visit` on each time in a type, short of other records.
fn times(node: &mut Node, visit: &mut dyn FnMut(&mut Node, Unit)) {
    match node {
        Node::Int(Some(time)) | Node::Long(Some(time)) => {
            let unit = time.unit();
            visit(node, unit);
        }
        Node::Array(inner) | Node::Map(inner) => times(inner, visit),
        Node::Choice(choice) => times(&mut choice.node, visit),
        Node::Union(branches) => branches.iter_mut().for_each(|branch| times(branch, visit)),
        _ => {}
    }
}

/// Calls `visit` on the root and on each field, with all the names that it may have had.
fn fields(root: &mut Node, records: &mut [Record], visit: &mut dyn FnMut(&mut Node, Vec<Place>)) {
    visit(root, vec![Place::default()]);
    for (index, record) in records.iter_mut().enumerate() {
        // The root goes into the program's type whatever it is called.
        let is_root = matches!(root, Node::Record(root) if *root == index);
        let owners = [&record.name.full].into_iter().chain(&record.name.aliases).map(|name| short(name));
        let owners: Vec<_> = owners.chain(is_root.then_some("")).collect();
        for field in &mut record.fields {
            let names = || [&field.name].into_iter().chain(&field.aliases);
            let places = owners.iter().flat_map(|owner| names().map(|name| (owner.to_string(), name.clone())));
            let places = places.collect();
            visit(&mut field.node, places);
        }
    }
}

impl Units {
    /// Notes the units of another version of the subject. That may be another type of event, so its root goes by name.
    pub fn learn(&mut self, mut version: Plan) {
        fields(&mut version.root, &mut version.records, &mut |node, mut places| {
            places.retain(|(owner, field)| !owner.is_empty() || field.is_empty());
            self.settle(node, places);
        });
    }

    /// The units that a field had first, which are its own if it is new.
    fn settle(&mut self, node: &mut Node, places: Vec<Place>) -> Vec<Unit> {
        let mut own = Vec::new();
        times(node, &mut |_, unit| own.push(unit));
        if own.is_empty() {
            return own;
        }
        let first = places.iter().find_map(|place| self.0.get(place)).cloned().unwrap_or(own);
        for place in places {
            self.0.entry(place).or_insert_with(|| first.clone());
        }
        first
    }

    /// Guards each time whose unit is not the first that its field had.
    pub fn guard_changed(&mut self, root: &mut Node, records: &mut [Record]) {
        fields(root, records, &mut |node, places| {
            let first = self.settle(node, places);
            times(node, &mut |time, unit| {
                if !first.contains(&unit) {
                    let cause = format!(
                        "expected a count of {}, as in an earlier schema, found {unit}; read it into a time type, or \
                         name the unit in a reader schema",
                        first[0]
                    );
                    guard(time, &cause);
                }
            });
        });
    }
}

/// Guards every time, and says if there was one. Only a type that then fails needs a look at the other versions.
pub(super) fn guard_all(root: &mut Node, records: &mut [Record]) -> bool {
    let mut has_times = false;
    fields(root, records, &mut |node, _| {
        times(node, &mut |time, _| {
            has_times = true;
            guard(time, "expected to know this time's unit");
        });
    });
    has_times
}

fn guard(time: &mut Node, cause: &str) {
    *time = Node::Guarded(Box::new(time.clone()), cause.into());
}
