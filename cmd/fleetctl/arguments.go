package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// The arguments that the command line treats specially.
const (
	hostArgument  = "host"
	runAsArgument = "run_as"
	argvArgument  = "argv"
	pathArgument  = "path"
)

// largestInput is above what any server takes, and keeps `yes | fleetctl` from using up memory.
const largestInput = 64 << 20

// arguments are those of one call, by name. Their shape is known only at run time.
type arguments map[string]any

// set gives an argument the value that a word spells. Lists and maps add up
// over several words. The server checks everything but the JSON type.
func (args arguments) set(f *tool.Field, word string) error {
	if !utf8.ValidString(word) {
		return errors.New("it is not UTF-8 text")
	}
	raw := jsontext.Value(word)
	switch f.Type {
	case tool.Boolean:
		yes, err := strconv.ParseBool(word)
		if err != nil {
			return errors.New("it must be true or false")
		}
		args[f.Name] = yes
	case tool.Integer:
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil {
			return errors.New("it must be a whole number")
		}
		args[f.Name] = n
	case tool.Number:
		n, err := strconv.ParseFloat(word, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return errors.New("it must be a number")
		}
		args[f.Name] = n
	case tool.Array:
		list, _ := args[f.Name].([]string)
		if f.Name == argvArgument {
			args[f.Name] = append(list, word)
		} else {
			args[f.Name] = append(list, strings.Split(word, ",")...)
		}
	case tool.Map:
		return args.addPair(f.Name, word)
	case tool.Object, tool.Any:
		if !raw.IsValid() {
			return errors.New("it must be JSON")
		}
		args[f.Name] = raw
	default:
		args[f.Name] = word
	}
	return nil
}

func (args arguments) addPair(name, word string) error {
	i := strings.IndexAny(word, "=:")
	if i < 1 {
		return errors.New("it must be NAME=VALUE")
	}
	pairs, ok := args[name].(map[string]string)
	if !ok {
		pairs = map[string]string{}
		args[name] = pairs
	}
	pairs[word[:i]] = strings.TrimLeft(word[i+1:], " ")
	return nil
}

// An argumentFlag is a tool's argument as a flag.
type argumentFlag struct {
	field *tool.Field
	args  arguments
}

func (f argumentFlag) String() string { return f.field.Default }

func (f argumentFlag) Set(word string) error {
	// A list or a map may also be given whole, as the JSON that an assistant would send.
	whole := jsontext.Value(word)
	if kind := whole.Kind(); (f.field.Type == tool.Array && kind == '[' || f.field.Type == tool.Map && kind == '{') &&
		f.args[f.field.Name] == nil && whole.IsValid() {
		f.args[f.field.Name] = whole
		return nil
	}
	if _, given := f.args[f.field.Name].(jsontext.Value); given {
		return errors.New("it is given as JSON already")
	}
	if earlier, ok := f.args[f.field.Name].(string); ok && f.field.Name == "where" {
		word = earlier + "," + word
	}
	return f.args.set(f.field, word)
}

// Type names the value in help.
func (f argumentFlag) Type() string {
	switch f.field.Type {
	case tool.Boolean:
		return "bool"
	case tool.Integer, tool.Number:
		return "n"
	case tool.Array:
		return "list"
	case tool.Map:
		return "name=value"
	case tool.Object, tool.Any:
		return "json"
	case tool.Time:
		return "time"
	default:
		if f.field.Enum != nil {
			return "choice"
		}
		return "text"
	}
}

func flagName(argument string) string { return strings.ReplaceAll(argument, "_", "-") }

// meaning describes an argument. Those that all list tools share have no doc
// of their own, to keep the catalogue small.
func meaning(f *tool.Field) string {
	text := cmp.Or(f.Doc, map[string]string{
		"where":  "keep the rows that match, as in 'used_percent>90,type!=tmpfs'",
		"sort":   "the field to sort by",
		"order":  "the direction of the sort",
		"limit":  "the most rows to show",
		"fields": "the fields to show; fleetctl explain lists them",
	}[f.Name])
	return withChoices(text, f.Enum)
}

func withChoices(text string, choices []string) string {
	return strings.Trim(strings.Join(choices, ", ")+"; "+text, "; ")
}

// takesFile reports whether an argument is a body of text, which a local file may supply.
func takesFile(f *tool.Field) bool {
	return f.Type == tool.String && slices.Contains([]string{"content", "stdin", "body", "old", "new"}, f.Name)
}

// readText reads a local file, or stdin for "-", exactly as it is.
func readText(path string) (string, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return "", err
		}
		defer file.Close()
	}
	content, err := io.ReadAll(io.LimitReader(file, largestInput+1))
	switch {
	case err != nil:
		return "", err
	case len(content) > largestInput:
		return "", fmt.Errorf("%s is larger than %d MiB", file.Name(), largestInput>>20)
	case !utf8.Valid(content):
		return "", fmt.Errorf("%s is not UTF-8 text, and tools take nothing else", file.Name())
	}
	return string(content), nil
}
