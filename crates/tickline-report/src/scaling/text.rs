//! The curves as tables for a terminal.

use std::fmt::{self, Display, Formatter};

use super::fit::Fit;
use super::{Curve, Scaling};
use crate::formatting::{name, number, table};

const MAX_TABLES: usize = 12;
const BAR_WIDTH: f64 = 24.0;
/// Below this a line would mislead.
const LEAST_R_SQUARED: f64 = 0.8;

impl Display for Scaling {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (field, curves) = (name(&self.field), || self.requests.iter().chain(&self.spans));
        for (index, curve) in curves().take(MAX_TABLES).enumerate() {
            let title = curve.name.title(self.spans.iter().map(|curve| &curve.name));
            let gap = if index == 0 { "" } else { "\n" };
            writeln!(out, "{gap}{title} by {field}, ms{}\n{}", trend(curve.fit.as_ref(), &field), rows(curve, &field))?;
        }
        match curves().count().saturating_sub(MAX_TABLES) {
            0 => Ok(()),
            more => writeln!(out, "\n--json gives {more} more spans."),
        }
    }
}

fn trend(fit: Option<&Fit>, field: &str) -> String {
    let Some(&Fit { fixed_ms, ms_per_unit, r_squared }) = fit else { return String::new() };
    if r_squared < LEAST_R_SQUARED {
        return format!(": no straight line fits (R² {r_squared:.2})");
    }
    let [fixed, each] = [fixed_ms, ms_per_unit].map(|value| number(value.abs()));
    let [fixed_sign, sign] = [if fixed_ms < 0.0 { "-" } else { "" }, if ms_per_unit < 0.0 { "-" } else { "+" }];
    format!(": P50 ≈ {fixed_sign}{fixed} {sign} {each} × {field} (R² {r_squared:.2})")
}

fn rows(curve: &Curve, field: &str) -> String {
    let longest = curve.groups.iter().map(|row| row.p50_ms).fold(f64::MIN_POSITIVE, f64::max);
    let rows = curve.groups.iter().map(|row| {
        let times = [row.mean_ms, row.p50_ms, row.p90_ms, row.p99_ms, row.max_ms].map(number);
        let bar = "■".repeat((BAR_WIDTH * row.p50_ms / longest).round() as usize);
        [name(&row.value), row.count.to_string()].into_iter().chain(times).chain([bar]).collect()
    });
    table(&[field, "count", "mean", "P50", "P90", "P99", "max", ""], rows)
}
