//! What a job would do, and the form that confirms it.

use klamm_dlq::Redrive;
use maud::{Markup, html};

use super::parts::{ago, cut, line, number, payload, tile};
use super::paths::job_path;
use crate::payload::Decoding;
use crate::select::uncertain;
use crate::serve::jobs::{Job, Preview};
use crate::serve::plan::Options;
use crate::serve::state::Console;
use crate::term::{age, count, letters, login_name};

/// Slow enough for most services. The person at the form knows better.
const SUGGESTED_RATE: &str = "200";

/// One letter a minute or so. Anything slower is a slip.
pub const LEAST_RATE: f64 = 0.01;

pub fn findings(job: &Job, preview: &Preview) -> Markup {
    let (plan, tally) = (&job.plan, &preview.tally);
    let Decoding { valid, invalid, unframed, unknown } = preview.decoding;
    let rest =
        [(invalid, "would not"), (unframed, "name no schema and are not JSON"), (unknown, "could not be checked")];
    let rest: Vec<_> = rest.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{} {what}", count(*n))).collect();
    let decoding = html! { span.good[valid == tally.taken].bad[invalid > 0] { (count(valid)) } };
    let which = if plan.options.limit.is_some() { "the oldest of" } else { "of" };
    html! {
        dl.tiles {
            (tile("Letters", number(tally.taken), format_args!("{which} {} matching", count(preview.matching))))
            (tile(if tally.undated > 0 { "The newest record" } else { "The newest failed" }, ago(preview.failed.1), format_args!("the oldest {} ago", age(preview.failed.0))))
            @if !plan.discards {
                (tile("Would decode now", decoding, if rest.is_empty() { "all of them".into() } else { rest.join(", ") }))
                @let seen = if preview.to.is_some() { "every group that reads it sees them" } else { "no other group sees them" };
                (tile("Sent to", html! { span.topic { (line(&tally.topics.join(", "))) } }, seen))
            }
        }
        @if let Some(to) = preview.to.as_ref().filter(|_| !plan.discards) {
            p.notice.warn { b { "Every group that reads " (line(to)) " will see these records again." } }
        }
        (remarks(preview))
        @if let Some(edit) = &plan.edit {
            @if tally.edited == 0 { p.notice.warn { "The repair changes nothing, so the record is redriven as it was." } }
            div.columns.even { (payload("Now", &edit.before)) (payload("Repaired", &edit.after)) }
        } @else {
            section.card {
                header { h2 { "What they failed with" } }
                table.rows { tbody { @for group in &preview.groups { tr {
                    td.right.count { b { (count(group.count)) } }
                    td.name { (line(&group.pattern)) }
                    td.right { span.badge { (cut(&group.reason, 24)) } }
                } } } }
                @let others = tally.taken - preview.groups.iter().map(|group| group.count).sum::<u64>();
                @if others > 0 { footer.hint { "And " (letters(others)) " in smaller groups." } }
            }
        }
    }
}

pub fn remarks(Preview { tally, absent, cautions, .. }: &Preview) -> Markup {
    html! {
        @for caution in cautions { p.notice.warn { (caution) } }
        @if tally.at_cap > 0 {
            p.notice.warn {
                "Left out: " (letters(tally.at_cap)) " redriven " (Redrive::default().max_redrives)
                " times already. The options below lift that cap."
            }
        }
        @if tally.uncertain > 0 {
            p.notice.warn { (uncertain(tally.uncertain)) " They are left out. The options below take them, even those that have run before." }
        }
        @if tally.unreadable > 0 { p.notice.warn { "Left out: " (letters(tally.unreadable)) " that a later release wrote. Upgrade klamm." } }
        @if *absent > 0 { p.notice.warn { "Left out: " (letters(*absent)) " that somebody has acted on, that retention has taken, or that another filter excludes." } }
    }
}

/// Whoever reaches a console with no token sits at the machine that runs it.
pub fn known_operator(console: &Console) -> Option<String> {
    console.guard.token.is_none().then(login_name).flatten()
}

/// One form, so that each button sends all that was typed. With no preview it can only ask for another.
pub fn form(console: &Console, job: &Job, preview: Option<&Preview>, back: &str) -> Markup {
    let plan = &job.plan;
    let path = job_path(&job.id);
    let typed = job.typed.lock().clone();
    let operator = typed.exact("operator").map(str::to_owned).or_else(|| known_operator(console));
    let rate = typed.exact("rate").unwrap_or(SUGGESTED_RATE);
    let taken = preview.map_or(0, |preview| preview.tally.taken);
    let is_open = preview.is_none_or(|preview| preview.tally.at_cap + preview.tally.uncertain > 0)
        || plan.options != Options::default();
    html! {
        form.stack method="post" action={ (path) "/confirm" } data-keep=(path) autocomplete="off" {
            section.card.confirm {
                header { h2 { "Confirm" } span.hint { "Your name and note go into each letter's history." } }
                @if !console.allows_writes {
                    p.notice.warn { "This console is read-only. Start it with " code { "--allow-writes" } " to go on." }
                }
                fieldset.fields disabled[!console.allows_writes] {
                    @if !plan.discards {
                        label hidden[taken == 1] {
                            "Letters a second"
                            input type="number" name="rate" min=[(taken > 1).then_some(LEAST_RATE)] step="any" value=(rate)
                                placeholder="No limit" data-letters=[(taken > 1).then_some(taken)];
                        }
                    }
                    label { "Your name" input name="operator" value=[operator] required[plan.needs_name()] autocomplete="name"; }
                    label.long {
                        "Note"
                        input name="note" value=[typed.exact("note")] required[plan.discards]
                            placeholder=(if plan.discards { "Why they are not needed" } else { "What was fixed" });
                    }
                    @if preview.is_some_and(|preview| preview.goes_by_record_time) {
                        label.tick {
                            input type="checkbox" name="by-record-time" required checked[typed.get("by-record-time").is_some()];
                            "Go by the records' times"
                        }
                    }
                }
                @if preview.is_some() {
                    footer {
                        span #unpreviewed .bad hidden { "The options have changed. Preview again to go on." }
                        @if plan.discards {
                            span.hint { "While they are in the DLQ, they can still be redriven." }
                        } @else { span #estimate .hint {} }
                        div.actions {
                            a.button href=(back) { "Cancel" }
                            button.primary.danger[plan.discards] disabled[!console.allows_writes] data-confirms[console.allows_writes] {
                                @if plan.discards { "Discard " } @else { "Redrive " } (letters(taken))
                            }
                        }
                    }
                }
            }
            details.card.options open[is_open] {
                summary { "Options" }
                (options(job, preview))
            }
        }
    }
}

/// Each has the value that the preview was made with, so that the script can tell a change.
fn options(job: &Job, preview: Option<&Preview>) -> Markup {
    let Options { limit, to, lifts_cap, without_ledger } = &job.plan.options;
    let typed = job.typed.lock();
    let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
    let to = to.as_deref().unwrap_or_default();
    let is_ticked = |name, planned| if typed.exact("limit").is_some() { typed.get(name).is_some() } else { planned };
    html! {
        div.fields {
            label {
                "Only the oldest"
                input type="number" name="limit" min="1" value=(typed.exact("limit").unwrap_or(&limit)) data-planned=(limit) placeholder="All";
            }
            @if !job.plan.discards {
                label {
                    "Send to another topic"
                    input name="to" value=(typed.exact("to").unwrap_or(to)) data-planned=(to) placeholder="The group's retry topic";
                }
                label.tick { input type="checkbox" name="lift" checked[is_ticked("lift", *lifts_cap)] data-planned=(lifts_cap); "Lift the cap on redrives" }
                @if *without_ledger || preview.is_some_and(|preview| preview.tally.uncertain > 0) {
                    label.tick {
                        input type="checkbox" name="without-ledger" checked[is_ticked("without-ledger", *without_ledger)] data-planned=(without_ledger);
                        "Take letters that are older than their ledger"
                    }
                }
            }
            button #revise formaction={ (job_path(&job.id)) "/revise" } formnovalidate { "Preview again" }
        }
    }
}
