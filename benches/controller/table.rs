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
        let unit = if unit == "×" { unit.to_owned() } else { format!(" {unit}") };
        match self.0.len() {
            1 => format!("{:.2}{unit}", self.median()),
            _ => format!("{:.2}{unit} ({:.2} to {:.2})", self.median(), self.quantile(0.0), self.quantile(1.0)),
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

/// `rounds` holds Berth's times and the baseline's. Each figure is the median over them.
pub fn percentiles(work: &str, rounds: &[&[Samples; 2]]) {
    let each = |figure: &dyn Fn(&[Samples; 2]) -> f64| Samples(rounds.iter().map(|round| figure(round)).collect());
    let [own, base] = [0, 1].map(|side| {
        let [p50, p99] = [0.5, 0.99].map(|share| each(&|round| round[side].quantile(share)).median());
        format!("p50 {p50:.1} ms, p99 {p99:.1} ms")
    });
    let [p50, p99] =
        [0.5, 0.99].map(|share| each(&|[own, base]| own.quantile(share) / base.quantile(share)).spread("×"));
    println!("| {work} | {own} | {base} | p50 {p50}, p99 {p99} |");
}

pub fn alone(work: &str, figure: &str) {
    println!("| {work} | {figure} | | |");
}
