//! A finding in words.

#[derive(Clone, Default)]
pub struct Statement {
    /// A short label, such as "Throughput".
    pub topic: String,
    /// Whole sentences that a customer can read.
    pub text: String,
    /// What the operator should do next.
    pub advice: Option<String>,
}

impl Statement {
    pub fn new(topic: &str, text: impl Into<String>) -> Self {
        Self { topic: topic.to_owned(), text: text.into(), advice: None }
    }

    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// Adds advice, if there is any.
    pub fn or_advise(self, advice: Option<impl Into<String>>) -> Self {
        Self { advice: advice.map(Into::into), ..self }
    }

    /// Adds a sentence to the text, if there is one.
    pub fn and(mut self, sentence: Option<impl AsRef<str>>) -> Self {
        if let Some(sentence) = sentence {
            self.text = format!("{} {}", self.text, sentence.as_ref());
        }
        self
    }

    /// Names the curve or the set-up that the statement is about. An empty name changes nothing.
    pub fn about(self, name: &str) -> Self {
        let named = |text: String| if name.is_empty() { text } else { format!("{name}: {text}") };
        Self { topic: self.topic, text: named(self.text), advice: self.advice.map(named) }
    }

    /// The text, followed by the advice.
    pub fn message(&self) -> String {
        self.advice.iter().fold(self.text.clone(), |text, advice| format!("{text} {advice}"))
    }
}
