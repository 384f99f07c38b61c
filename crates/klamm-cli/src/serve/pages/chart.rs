//! Arrivals over time, as SVG. Widths are percentages, so the bars stretch and the text does not.

use klamm_dlq::Filter;
use maud::{Markup, html};

use super::parts::{MOMENT, clock};
use crate::serve::index::{Glance, HOUR_MS, RECENT_HOURS};
use crate::serve::query::Fields;
use crate::serve::report::{Arrivals, round_width};
use crate::serve::system::now_ms;
use crate::term::{count, letters, time};

/// In pixels: the tallest bar, the room above it, and the room for the times below.
const HEIGHT: f64 = 110.0;
const ABOVE: f64 = 18.0;
const BELOW: f64 = 22.0;

/// A single letter must be seen beside a flood.
const LEAST_HEIGHT: f64 = 2.0;

const TIME_LABELS: i64 = 8;
const DAY_MS: i64 = 24 * HOUR_MS;

/// Each bar links to its own letters.
pub fn arrivals(arrivals: &Arrivals, filter: &Filter, path: &str, fields: &Fields) -> Markup {
    let Arrivals { start, step, bars, .. } = arrivals;
    let top = round_up(bars.iter().map(|bar| bar.iter().sum()).max().unwrap_or(0));
    let at = |place: f64| format!("{:.3}%", place * 100.0 / bars.len() as f64);
    let every = round_width(step * bars.len() as i64 / TIME_LABELS, *step);
    let format = |time: i64| match every {
        _ if time % DAY_MS == 0 => "%Y-%m-%d",
        60_000.. => "%H:%M",
        _ => "%H:%M:%S",
    };
    html! {
        section #arrivals .card data-live {
            header { h2 { "Arrivals" } span.hint { "Each bar is " (width(*step)) ", from " (clock(*start, "%Y-%m-%d")) ". Times are UTC. Pick a bar to zoom in." } }
            div.chart { svg height=(ABOVE + HEIGHT + BELOW) role="group" aria-label="Letters by the time of their failure" {
                @for y in [ABOVE, ABOVE + HEIGHT / 2.0, ABOVE + HEIGHT] { line x1="0" x2="100%" y1=(y + 0.5) y2=(y + 0.5) {} }
                text x="0" y=(ABOVE - 5.0) { (letters(top)) }
                @for (place, bar) in bars.iter().enumerate() {
                    @let (from, total) = (start + place as i64 * step, bar.iter().sum());
                    @if total > 0 {
                        @let (since, until) = arrivals.bounds(place, filter);
                        @let zoomed = fields.with("since", bound(since)).with("until", bound(until));
                        a href=(zoomed.link(path)) tabindex="0" {
                            title { (letters(total)) " from " (clock(from, MOMENT)) }
                            rect.slot x=(at(place as f64)) width=(at(1.0)) y=(ABOVE) height=(HEIGHT) {}
                            @for (colour, y, height) in stack(bar, top) {
                                rect class={ "c" (colour) } x=(at(place as f64 + 0.1)) width=(at(0.8))
                                    y=(format!("{y:.1}")) height=(format!("{height:.1}")) {}
                            }
                        }
                    }
                    @if from % every == 0 && ((bars.len() - place) as i64) * step > every / 2 {
                        text.minor[from / every % 2 == 1] x=(at(place as f64)) y=(ABOVE + HEIGHT + 16.0) { (clock(from, format(from))) }
                    }
                }
            } }
        }
    }
}

/// The colour, top and height of each piece of a bar.
fn stack(bar: &[u64], top: u64) -> Vec<(usize, f64, f64)> {
    let mut y = ABOVE + HEIGHT;
    let piece = |(colour, count): (usize, &u64)| {
        let height = (*count as f64 * HEIGHT / top as f64).max(LEAST_HEIGHT);
        y -= height;
        (colour, y, height)
    };
    bar.iter().enumerate().filter(|(_, count)| **count > 0).map(piece).collect()
}

fn bound(ms: Option<i64>) -> String {
    ms.and_then(time).unwrap_or_default().replace(".000Z", "Z")
}

/// To a number with one digit that is not 0.
fn round_up(number: u64) -> u64 {
    number.max(1).next_multiple_of(10_u64.pow(number.max(1).ilog10()))
}

fn width(step: i64) -> String {
    let units = [(DAY_MS, "day"), (HOUR_MS, "hour"), (60_000, "minute")];
    let (unit, name) = units.into_iter().find(|(unit, _)| step >= *unit).unwrap_or((1000, "second"));
    format!("{} {name}{}", step / unit, if step == unit { "" } else { "s" })
}

/// The last day, an hour a bar.
pub fn sparkline(glance: &Glance) -> Markup {
    const TALL: u64 = 26;
    let first = now_ms() / HOUR_MS - RECENT_HOURS + 1;
    let hours: Vec<u64> =
        (first..first + RECENT_HOURS).map(|hour| glance.hours.get(&hour).copied().unwrap_or(0)).collect();
    let most = hours.iter().copied().max().unwrap_or(0).max(1);
    html! {
        svg.sparkline width=(5 * RECENT_HOURS) height=(TALL) role="img" {
            title { (count(hours.iter().sum())) " arrived in the last 24 hours" }
            @for (place, arrived) in hours.iter().enumerate() {
                @let height = if *arrived == 0 { 1 } else { (arrived * TALL / most).max(4) };
                rect.c0[*arrived > 0] x=(5 * place) width="4" y=(TALL - height) height=(height) {}
            }
        }
    }
}
