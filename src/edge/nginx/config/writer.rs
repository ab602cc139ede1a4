//! Indented lines and blocks of nginx configuration.

#[derive(Default)]
pub struct Writer {
    pub text: String,
    depth: usize,
}

impl Writer {
    pub fn line(&mut self, lines: impl AsRef<str>) {
        for line in lines.as_ref().lines() {
            self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
        }
    }

    pub fn block(&mut self, head: impl AsRef<str>, body: impl FnOnce(&mut Self)) {
        self.line(format!("{} {{", head.as_ref()));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }
}
