//! `tickline top`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::Frame;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Alignment, Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, Paragraph, Row, Table, TableState, Wrap};
use tickline_report::{Options, Overview, Report};
use tickline_timeline::{Timeline, printable};

use crate::input::Input;
use crate::terminal::{self, Level};
use crate::window::{Window, now_ns, spell};

const PERIOD: Duration = Duration::from_secs(1);
/// The figures are of so long, and the findings of longer, since they need to know what is usual.
const FIGURES: Duration = Duration::from_secs(10);
const FINDINGS: Duration = Duration::from_secs(60);
const FINDINGS_EVERY: u32 = 3;
/// From this width on, the phases and the functions stand side by side.
const WIDE: u16 = 100;
const MIN_NAME_WIDTH: u16 = 12;
const COLUMN_WIDTH: u16 = 7;

/// Each column's heading and its figure. A narrow terminal gets them in two tables.
type Column = (&'static str, fn(&Overview) -> Option<String>);
const COLUMNS: [Column; 8] = [
    ("steps/s", |it| it.step_ms.map(|_| number(it.steps_per_second))),
    ("step ms", |it| it.step_ms.map(|[median, _]| number(median))),
    ("P99 ms", |it| it.step_ms.map(|[_, p99]| number(p99))),
    ("batch", |it| it.mean_batch.map(number)),
    ("queue", |it| it.queued.map(|count| count.to_string())),
    ("KV use", |it| it.kv_use.map(|share| format!("{:.0}%", 100.0 * share))),
    ("TTFT ms", |it| it.ttft_ms.map(number)),
    ("ITL ms", |it| it.itl_ms.map(number)),
];

#[derive(clap::Args)]
pub(crate) struct Top {
    /// The processes' output directory [default: where the settings put captures]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
}

#[derive(Default)]
struct View {
    /// The time that it shows, or why there is nothing.
    status: String,
    processes: Vec<Overview>,
    findings: Vec<String>,
}

impl Top {
    pub(crate) fn run(self) -> Result<()> {
        ensure!(std::io::stdout().is_terminal(), "top needs a terminal; `tickline report --last 1m` prints text");
        // Notes would be written over the screen.
        terminal::set_level(Level::Error);
        let (tell, views) = sync_channel(1);
        std::thread::spawn(move || {
            let mut findings = Vec::new();
            for round in 0.. {
                let view = self.read(round % FINDINGS_EVERY == 0, &mut findings);
                if tell
                    .send(view.unwrap_or_else(|error| View { status: format!("{error:#}"), ..View::default() }))
                    .is_err()
                {
                    return;
                }
                std::thread::sleep(PERIOD);
            }
        });
        let mut screen = ratatui::try_init()?;
        let (mut view, mut chosen) = (View::default(), 0_usize);
        let mut show = || -> Result<()> {
            loop {
                view = views.try_recv().unwrap_or_else(|_| std::mem::take(&mut view));
                chosen = chosen.min(view.processes.len().saturating_sub(1));
                screen.draw(|frame| view.draw(frame, chosen))?;
                let Some(Event::Key(key)) = event::poll(Duration::from_millis(200))?.then(event::read).transpose()?
                else {
                    continue;
                };
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                    KeyCode::Up | KeyCode::Char('k') => chosen = chosen.saturating_sub(1),
                    KeyCode::Down | KeyCode::Char('j') => chosen += 1,
                    _ => {}
                }
            }
        };
        let result = show();
        ratatui::restore();
        result
    }

    fn timeline(&self, last: Duration) -> Result<Timeline> {
        Input { paths: self.directory.iter().cloned().collect(), all: false, window: Window::of_last(last) }.timeline()
    }

    fn read(&self, renews_findings: bool, findings: &mut Vec<String>) -> Result<View> {
        let timeline = self.timeline(FIGURES)?;
        if renews_findings {
            *findings = Report::new(&self.timeline(FINDINGS)?, Options::default(), drop)?
                .headlines()
                .map(String::from)
                .collect();
        }
        let end_ns = timeline.base_ns + timeline.end();
        let is_live = now_ns().saturating_sub(end_ns) < 3_000_000_000;
        let status = format!("{}{}", spell(end_ns), if is_live { "" } else { ", and nothing has been recorded since" });
        let mut processes = Overview::of_each(&timeline)?;
        // Those with steps are the ones to look into.
        processes.sort_by_key(|process| process.step_ms.is_none());
        Ok(View { status, processes, findings: findings.clone() })
    }
}

fn number(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}

fn text(text: &str) -> String {
    printable(text).into_owned()
}

fn section(title: &str) -> Block<'static> {
    Block::new().borders(Borders::TOP).title(format!(" {title} ").bold())
}

impl View {
    fn draw(&self, frame: &mut Frame<'_>, chosen: usize) {
        let area = frame.area();
        let fitting = usize::from(area.width.saturating_sub(MIN_NAME_WIDTH) / (COLUMN_WIDTH + 1)).max(1);
        let tables: Vec<_> = COLUMNS.chunks(COLUMNS.len().div_ceil(COLUMNS.len().div_ceil(fitting))).collect();
        let table_height = (self.processes.len() as u16 + 1).min((area.height / 3 / tables.len() as u16).max(2));
        let heights = [
            Constraint::Length(1),
            Constraint::Length(table_height * tables.len() as u16),
            Constraint::Fill(3),
            Constraint::Fill(2),
        ];
        let [title, figures, details, findings] = Layout::vertical(heights).areas(area);

        let keys = if area.width < WIDE { "q quits" } else { "q quits, ↑ and ↓ choose a process" };
        let heading = Line::from(vec!["tickline top  ".bold(), text(&self.status).into(), format!("  {keys}").dim()]);
        let Some(process) = self.processes.get(chosen) else {
            return frame.render_widget(Paragraph::new(heading).wrap(Wrap { trim: true }), area);
        };
        frame.render_widget(heading, title);
        for (columns, &area) in tables
            .iter()
            .zip(Layout::vertical(vec![Constraint::Length(table_height); tables.len()]).split(figures).iter())
        {
            self.draw_figures(frame, area, columns, chosen);
        }
        let halves = [Constraint::Fill(1); 2];
        let [phases, functions] =
            if area.width >= WIDE { Layout::horizontal(halves).spacing(2) } else { Layout::vertical(halves) }
                .areas(details);
        draw_shares(frame, phases, &format!("Phases of {}", text(&process.name)), &process.phases);
        let title =
            if process.functions.is_empty() { "No stacks; try TICKLINE_STACKS=all" } else { "Hottest functions" };
        draw_shares(frame, functions, title, &process.functions);

        let mut lines: Vec<_> =
            self.findings.iter().zip(1..).map(|(it, place)| Line::from(format!("{place}. {}", text(it)))).collect();
        lines.extend(self.findings.is_empty().then(|| Line::from("Nothing stands out.")));
        frame.render_widget(
            Paragraph::new(lines).wrap(Wrap { trim: true }).block(section("Findings of the last minute")),
            findings,
        );
    }

    fn draw_figures(&self, frame: &mut Frame<'_>, area: Rect, columns: &[Column], chosen: usize) {
        let right = |text: String| Cell::from(Line::from(text).alignment(Alignment::Right));
        let row = |it: &Overview| {
            let figures = columns.iter().map(|(_, figure)| right(figure(it).unwrap_or("-".to_owned())));
            Row::new([Cell::from(text(&it.name))].into_iter().chain(figures))
        };
        let headings = [Cell::from("last 10 s")]
            .into_iter()
            .chain(columns.iter().map(|(heading, _)| right((*heading).to_owned())));
        let longest = self.processes.iter().map(|it| it.name.chars().count()).max().unwrap_or(0) as u16;
        let room = area.width.saturating_sub(columns.len() as u16 * (COLUMN_WIDTH + 1));
        let widths = [longest.max(MIN_NAME_WIDTH).min(room)].into_iter().chain(columns.iter().map(|_| COLUMN_WIDTH));
        let table = Table::new(self.processes.iter().map(row), widths).header(Row::new(headings).bold());
        let table =
            table.row_highlight_style(if self.processes.len() > 1 { Style::new().reversed() } else { Style::new() });
        frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(chosen));
    }
}

fn draw_shares(frame: &mut Frame<'_>, area: Rect, title: &str, shares: &[(String, f64)]) {
    let bar_width = if area.width < 60 { 5 } else { 12 };
    let row = |(name, share): &(String, f64)| {
        let bar = "■".repeat((f64::from(bar_width) * share).round() as usize);
        Row::new([
            Cell::from(format!("{:3.0}%", 100.0 * share)),
            Cell::from(bar.cyan()),
            Cell::from(text(&name.replace('`', ""))),
        ])
    };
    let widths = [Constraint::Length(4), Constraint::Length(bar_width), Constraint::Fill(1)];
    frame.render_widget(Table::new(shares.iter().map(row), widths).block(section(title)), area);
}
