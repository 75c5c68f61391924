//! Generates `docs/commands.md`, and checks the examples in `--help`.

use clap::{Arg, Command, CommandFactory};

use super::{assert_current, row};
use crate::cli::Cli;

fn commands() -> Vec<Command> {
    let mut root = Cli::command();
    root.build();
    leaves(&root)
}

/// A command with subcommands stands for those, each under its full name.
fn leaves(parent: &Command) -> Vec<Command> {
    let commands = parent.get_subcommands().filter(|command| command.get_name() != "help");
    commands
        .flat_map(|command| if command.has_subcommands() { leaves(command) } else { vec![command.clone()] })
        .collect()
}

fn name(command: &Command) -> &str {
    command.get_bin_name().unwrap().strip_prefix("startline ").unwrap()
}

fn examples(command: &Command) -> Vec<String> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (_, examples) = help.split_once("Examples:\n").unwrap_or_default();
    examples.lines().map(|line| line.strip_prefix("  ").unwrap_or(line).to_owned()).collect()
}

#[test]
fn every_command_has_examples_and_each_is_accepted() {
    for command in commands() {
        let start = format!("startline {}", name(&command));
        let text = examples(&command).join("\n").replace("\\\n", " ");
        let uses: Vec<_> = text.lines().filter_map(|line| Some(&line[line.find(&start)?..])).collect();
        assert!(!uses.is_empty(), "`{start} --help` has no example");
        for example in uses {
            let words =
                example.split_whitespace().take_while(|word| !word.starts_with(['|', '>', '<', '#']) && *word != "2>");
            Cli::command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}\n{error}"));
        }
    }
}

#[test]
fn the_generated_page_of_commands_is_current() {
    let mut page = "# Commands\n\n<!-- scripts/generate writes this page from the program's own help. -->\n".to_owned();
    for command in commands() {
        page += &format!("\n## {}\n\n{}.\n", name(&command), command.get_about().unwrap());
        page += &format!("\n```sh\n{}\n```\n", examples(&command).join("\n"));
        page += "\n| Argument | Default | Meaning |\n| --- | --- | --- |\n";
        page.extend(command.get_arguments().filter(|it| !it.is_hide_set() && it.get_id() != "help").map(describe));
    }
    assert_current("docs/commands.md", &page);
}

fn describe(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values();
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let name = format!("`{short}{}`", argument.to_string().replace(['<', '>'], ""));

    let help = argument.get_help().unwrap_or_else(|| panic!("{name} has no help")).to_string();
    let (meaning, default) = match (help.split_once(" [default: "), argument.get_default_values()) {
        (Some((meaning, default)), _) => (meaning, default.trim_end_matches(']').to_owned()),
        (None, [default, ..]) if takes_value => (&*help, format!("`{}`", default.display())),
        _ => (&*help, if argument.is_required_set() { "required".into() } else { String::new() }),
    };
    let mut meaning = meaning.to_owned();
    let choices: Vec<_> = argument.get_possible_values().iter().map(|it| format!("`{}`", it.get_name())).collect();
    if takes_value && !choices.is_empty() {
        meaning += &format!(": {}", choices.join(", "));
    }
    meaning.extend(argument.get_env().map(|variable| format!(". Also `{}`", variable.display())));
    row(&[&name, &default, &meaning])
}
