package tool

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
)

// Path is a file name in an argument or a result. In Go it holds the real
// bytes. In JSON, bytes that are not UTF-8 read \xNN, and a backslash that
// could be taken for such an escape reads \x5c, so every name can be sent back.
type Path string

var pathEscape = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\\x(5c|[89a-f][0-9a-f])`) })

// MarshalText escapes the name.
func (p Path) MarshalText() ([]byte, error) {
	s := string(p)
	if strings.Contains(s, `\x`) {
		s = pathEscape().ReplaceAllString(s, `\x5cx$1`)
	}
	return []byte(clean(nil, s)), nil
}

// UnmarshalText accepts an absolute path without "..", and cleans it.
func (p *Path) UnmarshalText(text []byte) error {
	s := unescapePath(string(text))
	switch {
	case len(s) > 4096:
		return errors.New("a path has at most 4096 bytes")
	case !path.IsAbs(s):
		return fmt.Errorf("%q is not an absolute path", s)
	case strings.Contains(s, "\x00"):
		return errors.New("a path cannot hold a NUL byte")
	case strings.Contains(s+"/", "/../"):
		// After a link, ".." is not what it seems, so cleaning it away could name another file.
		return fmt.Errorf(`%q has ".." in it: spell the path out`, s)
	}
	*p = Path(path.Clean(s))
	return nil
}

func unescapePath(s string) string {
	if !strings.Contains(s, `\x`) {
		return s
	}
	return pathEscape().ReplaceAllStringFunc(s, func(escape string) string {
		b, _ := strconv.ParseUint(escape[2:], 16, 8)
		return string([]byte{byte(b)})
	})
}

// ResultOptions decodes a result, where a Path may be relative, as a link's target is.
func ResultOptions() json.Options {
	return json.WithUnmarshalers(json.UnmarshalFunc(func(data []byte, p *Path) error {
		var s string
		err := json.Unmarshal(data, &s)
		*p = Path(unescapePath(s))
		return err
	}))
}
