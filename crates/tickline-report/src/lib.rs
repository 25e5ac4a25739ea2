//! Where the time went, and what the requests of a server saw: statistics over a [`Timeline`](tickline_timeline::Timeline).

#![forbid(unsafe_code)]

mod analysis;
mod bubbles;
mod by_name;
mod cpu_waits;
mod csv_views;
mod devices;
mod diff;
mod distribution;
mod explain;
mod formatting;
mod hops;
mod html;
mod labels;
mod monitor;
mod names;
mod overview;
mod ranks;
mod replace;
mod report;
mod requests;
mod scaling;
mod series;
mod serving;
mod spans;
mod step_join;
mod steps;
mod text;
mod usage;
mod warmup;

pub use csv_views::{write_csv, write_span_csv};
pub use diff::{Diff, Side};
pub use explain::stopped_first;
pub use html::html_page;
pub use monitor::{Metrics, Monitor};
pub use overview::Overview;
pub use replace::check_replaceable;
pub use report::{Options, Report};
pub use requests::{Latencies, RequestRow, Requests};
pub use scaling::Scaling;
pub use serving::Limits;
