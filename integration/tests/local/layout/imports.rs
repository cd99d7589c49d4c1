//! Which of a crate's files import which, read from their tokens so that paths in macros count too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Spacing, TokenStream, TokenTree};

/// The segments of a Rust path. A module's starts below `crate`.
type Segments = Vec<String>;

const DEFINERS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];

#[derive(Default)]
struct Source {
    file: PathBuf,
    submodules: Vec<String>,
    defined: BTreeSet<String>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// All that it names, except in `pub use` and `mod`.
    mentions: Vec<Segments>,
}

impl Source {
    fn is_local(&self, path: &[String]) -> bool {
        path.first().is_some_and(|first| {
            ["crate", "super"].contains(&&**first) || self.submodules.contains(first)
        })
    }

    /// `depth` counts the inline modules around the tokens.
    fn scan(&mut self, tokens: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(tokens);
        let word = |at: usize| match tokens.get(at) {
            Some(TokenTree::Group(_)) => "()".to_owned(),
            token => token.map(ToString::to_string).unwrap_or_default(),
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let before = |steps| word(at.wrapping_sub(steps));
            match (token, &*word(at), tokens.get(at + 2)) {
                // `pub(in path)` imports nothing.
                (TokenTree::Group(_), ..) if before(1) == "pub" => {}
                (TokenTree::Group(group), ..) => self.scan(group.stream(), depth),
                (_, "mod", body) => {
                    match body {
                        Some(TokenTree::Group(body)) => self.scan(body.stream(), depth + 1),
                        _ => self.submodules.push(word(at + 1)),
                    }
                    at += 2;
                }
                (_, "use", _) if word(at + 1) != "<" => {
                    let is_public = before(1) == "pub" || before(2) == "pub";
                    let length = (at..).position(|at| word(at) == ";").unwrap();
                    for (name, path) in flatten(&tokens[at + 1..at + length], &[]) {
                        let path = from_file(path, depth);
                        self.mentions.extend((!is_public).then(|| path.clone()));
                        match &*name {
                            "*" => self.globs.push(path),
                            _ if depth == 0 => drop(self.aliases.insert(name, path)),
                            _ => {}
                        }
                    }
                    at += length;
                }
                (TokenTree::Ident(_), name, _) if DEFINERS.contains(&&*before(1)) => {
                    self.defined.insert(name.into());
                }
                (TokenTree::Ident(_), name, _) if before(1) != "." || before(2) == "." => {
                    let mut path = vec![name.to_owned()];
                    while matches!(tokens.get(at + 1), Some(TokenTree::Punct(colon))
                        if colon.as_char() == ':' && colon.spacing() == Spacing::Joint)
                        && matches!(tokens.get(at + 3), Some(TokenTree::Ident(_)))
                    {
                        at += 3;
                        path.push(word(at));
                    }
                    // A lone word in lower case is a variable or a keyword, unless it is called.
                    let is_call = word(at + 1) == "()" && !self.submodules.contains(&path[0]);
                    if path.len() > 1 || name.starts_with(char::is_uppercase) || is_call {
                        self.mentions.push(from_file(path, depth));
                    }
                }
                _ => {}
            }
            at += 1;
        }
    }
}

/// The names and paths in the tree of a `use`.
fn flatten(tokens: &[TokenTree], prefix: &[String]) -> Vec<(String, Segments)> {
    let branches = tokens.split(|token| token.to_string() == ",");
    let leaves = branches.filter(|branch| !branch.is_empty()).flat_map(|branch| {
        let words = branch.iter().filter(|token| matches!(token, TokenTree::Ident(_)));
        let words = words.map(ToString::to_string).take_while(|word| word != "as");
        let path = Vec::from_iter(prefix.iter().cloned().chain(words.filter(|w| w != "self")));
        match branch.last().unwrap() {
            TokenTree::Group(group) => flatten(&Vec::from_iter(group.stream()), &path),
            last if last.to_string() == "self" => vec![(path.last().unwrap().clone(), path)],
            last => vec![(last.to_string(), path)],
        }
    });
    leaves.collect()
}

/// In an inline module, `super` is still the same file.
fn from_file(path: Segments, depth: usize) -> Segments {
    let inner = path.iter().take(depth).take_while(|segment| *segment == "super").count();
    path[inner..].to_vec()
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Source>);

impl Crate {
    fn load(&mut self, module: Segments, file: PathBuf, folder: &Path) {
        let mut source = Source { file, ..Source::default() };
        source.scan(std::fs::read_to_string(&source.file).unwrap().parse().unwrap(), 0);
        for name in &source.submodules {
            let folder = folder.join(name);
            let files = [folder.with_extension("rs"), folder.join("mod.rs")];
            let file = files.into_iter().find(|file| file.exists()).unwrap();
            self.load([&module[..], std::slice::from_ref(name)].concat(), file, &folder);
        }
        self.0.insert(module, source);
    }

    /// The module that defines what `module` calls `path`. Another crate's item stays where it is named.
    fn resolve(&self, module: &[String], path: &[String]) -> Segments {
        let (source, [first, rest @ ..]) = (&self.0[module], path) else { return module.to_vec() };
        let alias = source.aliases.get(first).filter(|alias| alias[0] != *first);
        match (&**first, alias) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&module[..module.len() - 1], rest),
            ("self", _) => self.resolve(module, rest),
            _ if source.submodules.contains(first) => {
                self.resolve(&[module, &path[..1]].concat(), rest)
            }
            (_, Some(alias)) => self.resolve(module, &[alias, rest].concat()),
            _ if source.defined.contains(first) => module.to_vec(),
            _ => {
                let globs = source.globs.iter().filter(|glob| source.is_local(glob));
                let mut targets = globs.map(|glob| self.resolve(module, glob));
                let found = targets.find(|target| self.0[target].defined.contains(first));
                found.unwrap_or(module.to_vec())
            }
        }
    }
}

/// For each file of the crate with this root, the other files that it imports.
pub fn of_crate(root: &Path) -> BTreeMap<PathBuf, BTreeSet<PathBuf>> {
    let mut all = Crate::default();
    all.load(Vec::new(), root.into(), root.parent().unwrap());
    let imports = all.0.iter().map(|(module, source)| {
        let targets = source.mentions.iter().map(|path| all.resolve(module, path));
        let others = targets.filter(|target| target != module);
        (source.file.clone(), others.map(|target| all.0[&target].file.clone()).collect())
    });
    imports.collect()
}

/// The imports that lie on a circle, as `a.rs -> b.rs`.
pub fn in_circles(imports: &BTreeMap<PathBuf, BTreeSet<PathBuf>>) -> Vec<String> {
    let leads = |from: &PathBuf, to: &PathBuf| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
        while let Some(file) = next.pop() {
            next.extend(imports.get(file).into_iter().flatten().filter(|&file| seen.insert(file)));
        }
        seen.contains(to)
    };
    let all = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
    let circular = all.filter(|(from, to)| leads(to, from));
    circular.map(|(from, to)| format!("{} -> {}", from.display(), to.display())).collect()
}
