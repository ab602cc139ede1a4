//! Figures, printed as rows of a Markdown table.

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get((sorted.len().saturating_sub(1) as f64 * share).round() as usize).copied().unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, with the least and the most.
    pub fn spread(&self, unit: &str) -> String {
        match self.0.len() {
            1 => format!("{:.2} {unit}", self.median()),
            _ => format!("{:.2} {unit} ({:.2} to {:.2})", self.median(), self.quantile(0.0), self.quantile(1.0)),
        }
    }
}

pub fn row(work: &str, berth: &Samples, baseline: &Samples, unit: &str) {
    println!(
        "| {work} | {} | {} | {:.2}× |",
        berth.spread(unit),
        baseline.spread(unit),
        berth.median() / baseline.median()
    );
}

pub fn percentiles(work: &str, berth: &Samples, baseline: &Samples) {
    let [own, base] = [berth, baseline].map(|samples| [samples.median(), samples.quantile(0.99)]);
    let text = |[p50, p99]: [f64; 2]| format!("p50 {p50:.2} ms, p99 {p99:.2} ms");
    println!("| {work} | {} | {} | {:.2}×, {:.2}× |", text(own), text(base), own[0] / base[0], own[1] / base[1]);
}

pub fn alone(work: &str, figure: &str) {
    println!("| {work} | {figure} | | |");
}
