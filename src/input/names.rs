//! Guessing the purpose of an unmapped field from the words in its name.

/// A field whose name contains one of these words holds an answer, a solution or a label.
const ANSWER_WORDS: &str = "answer solution response output completion label target truth \
    groundtruth explanation rationale reasoning cot chosen rejected rubric prediction generation \
    generated reply expected correct thought thinking assistant gold ideal test classes score \
    continuation proof canary";

/// These words mean an answer only at the end of a name: `reference_text` may be the subject of the question.
const ANSWER_ENDINGS: &str = "reference exp";

/// A field whose name ends in one of these words, such as `gold_passage`, belongs to the prompt.
const PROMPT_ENDINGS: &str = "prompt question problem instruction query input context passage document \
    article hint choice option history message premise hypothesis background evidence prefix suffix";

/// A field whose name ends in one of these words is not an answer: `output_format` may say how to answer.
const NON_ANSWER_ENDINGS: &str = "format template schema example constraint requirement guideline style \
    audience doc chunk paragraph page ctx";

/// A field whose name ends in one of these words is derived from the prompt, however large the field is.
const DERIVED_ENDINGS: &str = "id mask embedding vector hash logprob logit offset moderation";

/// The only names that count as answers inside a context. The list is narrow, because a member such as
/// `credit_score` is the subject of the question.
const ANSWERS_IN_CONTEXT: [&str; 13] = [
    "answer",
    "answers",
    "answerkey",
    "correctanswer",
    "finalanswer",
    "goldanswer",
    "groundtruth",
    "hasanswer",
    "isgold",
    "label",
    "labels",
    "solution",
    "solutions",
];

const MEDIA_WORDS: &str = "image img picture audio video wav";
const MEDIA_ENDINGS: &str = "url path file base bytes data";

/// A field's name, split into words and without digits: `goldAnswer_2` becomes `gold` and `answer`.
pub struct Name {
    words: Vec<String>,
}

/// Whether the word, or its singular, is in a space-separated list.
fn is_among(word: &str, list: &str) -> bool {
    let singular = word.strip_suffix('s');
    list.split_whitespace().any(|listed| listed == word || Some(listed) == singular)
}

impl Name {
    pub fn new(name: &str) -> Self {
        let mut spaced = String::new();
        let mut after_lowercase = false;
        for letter in name.chars() {
            if !letter.is_alphabetic() || (letter.is_uppercase() && after_lowercase) {
                spaced.push(' ');
            }
            if letter.is_alphabetic() {
                spaced.extend(letter.to_lowercase());
            }
            after_lowercase = letter.is_lowercase();
        }
        Self { words: spaced.split_whitespace().map(str::to_owned).collect() }
    }

    /// Whether any word of the name is in `list`, which is separated by spaces.
    pub fn has(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_among(word, list))
    }

    pub fn ends_in(&self, list: &str) -> bool {
        self.words.last().is_some_and(|word| is_among(word, list))
    }

    pub fn means_prompt(&self) -> bool {
        let is_bare = self.words.len() == 1 && self.has("text content");
        is_bare || (self.ends_in(PROMPT_ENDINGS) && !self.means_answer())
    }

    /// Whether the field comes after the question in a prompt.
    pub fn goes_last(&self) -> bool {
        self.ends_in("suffix choice option hint")
    }

    pub fn means_derived(&self) -> bool {
        self.ends_in(DERIVED_ENDINGS)
    }

    pub fn means_answer(&self) -> bool {
        // In a name such as `correct_option`, the last word only gives the form of the answer.
        if self.ends_in("choice option message") && self.has("correct chosen gold assistant") {
            return true;
        }
        if self.ends_in(PROMPT_ENDINGS) || self.ends_in(NON_ANSWER_ENDINGS) {
            return false;
        }
        self.has(ANSWER_WORDS) || self.ends_in(ANSWER_ENDINGS)
    }

    /// Whether the field is a summary. Beside a longer text, a summary is the answer. Beside a short
    /// question, it is the subject of the question.
    pub fn means_summary(&self) -> bool {
        self.ends_in("summary summaries highlight abstract")
    }

    pub fn means_media(&self) -> bool {
        self.ends_in(MEDIA_WORDS) || (self.has(MEDIA_WORDS) && self.ends_in(MEDIA_ENDINGS))
    }

    /// Whether a member of a context is the answer, or reveals the answer as `is_supporting` does.
    pub fn gives_answer_away(&self) -> bool {
        let is_flag = self.words.len() > 1 && ["is", "has"].contains(&self.words[0].as_str());
        is_flag || ANSWERS_IN_CONTEXT.contains(&self.words.concat().as_str())
    }
}
