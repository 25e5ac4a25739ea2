//! The differences as tables for a terminal.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

use super::verdict::Verdict;
use super::{Diff, Figures, Row};
use crate::formatting::{number, table};
use crate::labels::place;

const MAX_ROWS: usize = 50;

impl Display for Diff {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.headline())?;
        for function in &self.functions {
            let (before, after) = (number(function.before_ms), number(function.after_ms));
            let place = place(&function.function, &function.location);
            writeln!(out, "{} grew from {before} ms to {after} ms a step.", tickline_timeline::printable(&place))?;
        }
        if !self.serving.is_empty() {
            write_rows(out, "Serving, ms", &self.serving)?;
        }
        if let Some([before, after]) = self.output_throughput.map(|rates| rates.map(number)) {
            writeln!(out, "Output tokens/s: {before} in A, {after} in B. This follows the load, and is not judged.")?;
        }
        if !self.spans.is_empty() {
            write_rows(out, "Spans, ms", &self.spans)?;
        }
        writeln!(
            out,
            "\nThe change is at equal work, so it can differ from that of P50. The effect is the time added, as a share of A's \
             steps or requests.\nP99 and rare stalls are not judged; `tickline report` finds those."
        )?;
        if self.spans.len() > MAX_ROWS {
            writeln!(out, "The table shows its first {MAX_ROWS} rows; --json gives all.")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "{note}"))
    }
}

impl Diff {
    fn headline(&self) -> String {
        let rows = || self.spans.iter().chain(&self.serving);
        let count = |verdict| Some(rows().filter(|row| row.verdict == verdict).count()).filter(|&count| count > 0);
        let changes = [Verdict::Slower, Verdict::Faster, Verdict::New, Verdict::Gone];
        let counts: Vec<_> = changes.iter().filter_map(|&it| Some(format!("{} {}", count(it)?, it.words()))).collect();
        let summary = match (counts.is_empty(), count(Verdict::Unclear)) {
            (true, _) if !self.can_judge() => "There are too few values to tell a change from noise.".to_owned(),
            (true, None) => "Nothing changed beyond noise.".to_owned(),
            (true, Some(unclear)) => {
                format!(
                    "Cannot tell: in {unclear} of the rows, the runs vary too much or did different work. Record longer runs."
                )
            }
            (false, None) => format!("From A to B: {}.", counts.join(", ")),
            (false, Some(unclear)) => format!("From A to B: {}, and {unclear} that cannot be told.", counts.join(", ")),
        };
        match (self.fail_over, rows().filter(|row| row.fails).count()) {
            (Some(limit), failing @ 1..) => format!("{summary} Failed: {failing} over {}%.", (100.0 * limit) as f32),
            _ => summary,
        }
    }
}

impl Verdict {
    fn words(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::New => "new",
            Self::Gone => "gone",
            Self::Unclear => "cannot tell",
            Self::Machine => "waits for the CPU",
            Self::Minor => "minor",
            Self::Noise => "within noise",
            Self::TooFew => "too few to tell",
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Slower => AnsiColor::Red.on_default(),
            Self::Faster => AnsiColor::Green.on_default(),
            Self::New | Self::Gone | Self::Unclear => AnsiColor::Yellow.on_default(),
            Self::Machine | Self::Minor | Self::Noise | Self::TooFew => Style::new(),
        }
    }
}

fn write_rows(out: &mut Formatter<'_>, title: &str, rows: &[Row]) -> fmt::Result {
    let rows = &rows[..rows.len().min(MAX_ROWS)];
    let percent = |share: f64| format!("{:+}%", (100.0 * share).round() as i64);
    let cells = |row: &Row| {
        let both =
            |cell: fn(&Figures) -> Option<String>| [&row.before, &row.after].map(|it| it.as_ref().and_then(cell));
        let shift = [
            row.shift.map(|shift| percent(shift.change)),
            row.shift.and_then(|shift| shift.bounds).map(|bounds| bounds.map(percent).join(" to ")),
            Some(format!("{:+.1}%", 100.0 * row.effect)),
        ];
        let figures = both(|it| it.p50_ms.map(number)).into_iter().chain(shift);
        let figures = figures.chain(both(|it| Some(number(it.p99_ms)))).chain(both(|it| Some(it.count.to_string())));
        let verdict = format!("{}{}", row.verdict.words(), if row.fails { ", over the limit" } else { "" });
        let name = row.name.title(rows.iter().map(|row| &row.name));
        [name].into_iter().chain(figures.map(|cell| cell.unwrap_or("-".to_owned()))).chain([verdict]).collect()
    };
    let headings = [title, "P50 A", "P50 B", "change", "likely", "effect", "P99 A", "P99 B", "count A", "count B", ""];
    let styles = [Style::new().bold()].into_iter().chain(rows.iter().map(|row| row.verdict.style()));
    writeln!(out)?;
    for (line, style) in table(&headings, rows.iter().map(cells)).lines().zip(styles) {
        let style = if out.alternate() { style } else { Style::new() };
        writeln!(out, "{style}{line}{style:#}")?;
    }
    Ok(())
}
