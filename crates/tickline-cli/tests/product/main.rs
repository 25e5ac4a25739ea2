//! Tickline as its users meet it: real processes, real files, the real command and the real viewers.

mod command;
mod config_file;
mod endings;
mod futures;
mod gates;
mod layer;
mod recorder;
mod recordings;
mod report;
mod requests;
mod spans;
mod support;
mod trees;
mod viewers;
