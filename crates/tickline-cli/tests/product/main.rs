//! Tickline as its users meet it: real processes, real files, the real command and the real viewers.

mod budgets;
mod command;
mod config_file;
mod control;
mod devices;
mod endings;
mod findings;
mod formats;
mod futures;
mod gates;
mod hosts;
mod layer;
mod recorder;
mod recordings;
mod report;
mod requests;
mod slow;
mod spans;
mod support;
mod trees;
mod viewers;
