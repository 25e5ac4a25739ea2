//! The straight line that a span's time follows.

use serde::Serialize;

use super::groups::Row;

/// Through the medians of the groups, each weighed by its count.
#[derive(Serialize)]
pub(super) struct Fit {
    pub(super) fixed_ms: f64,
    pub(super) ms_per_unit: f64,
    /// The share of the medians' variance that the line explains.
    pub(super) r_squared: f64,
}

impl Fit {
    /// Any two points lie on a line, so it takes three.
    pub(super) fn new(rows: &[Row]) -> Option<Self> {
        let points: Vec<_> =
            rows.iter().filter_map(|row| Some((row.mean_value?, row.p50_ms, row.count as f64))).collect();
        if points.len() < 3 {
            return None;
        }
        let weights: f64 = points.iter().map(|point| point.2).sum();
        let mean = |term: &dyn Fn(f64, f64) -> f64| {
            points.iter().map(|&(x, y, weight)| weight * term(x, y)).sum::<f64>() / weights
        };
        let (mean_x, mean_y) = (mean(&|x, _| x), mean(&|_, y| y));
        let (spread_x, spread_y) = (mean(&|x, _| (x - mean_x).powi(2)), mean(&|_, y| (y - mean_y).powi(2)));
        let slope = mean(&|x, y| (x - mean_x) * (y - mean_y)) / spread_x;
        let is_flat = points.iter().all(|point| point.1 == points[0].1);
        let (ms_per_unit, r_squared) = if is_flat { (0.0, 1.0) } else { (slope, slope * slope * spread_x / spread_y) };
        slope.is_finite().then_some(Self { fixed_ms: mean_y - ms_per_unit * mean_x, ms_per_unit, r_squared })
    }
}
