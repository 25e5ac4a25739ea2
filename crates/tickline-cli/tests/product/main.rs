//! Tickline as its users meet it: real processes, real files, the real command and the real viewers.

mod budgets;
mod command;
mod config_file;
mod control;
mod diff;
mod endings;
mod formats;
mod futures;
mod gates;
mod html;
mod layer;
mod manners;
mod parse;
mod recorder;
mod recordings;
mod report;
mod requests;
mod scaling;
mod slow;
mod spans;
mod support;
mod trees;
mod view;
mod viewers;
