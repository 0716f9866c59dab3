package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	envPrefix    = "DRAFTGATE_"
	maxFileBytes = MiB
)

// pythonVariables name no option. They tell the Python package where this program and the C library are.
var pythonVariables = []string{envPrefix + "BINARY", envPrefix + "LIBRARY"}

// Sources are the places that options come from. Each beats those before it.
type Sources struct {
	// File is the path of a TOML file, or empty for none.
	File string
	// Environ is as [os.Environ] gives it. The key log.level is DRAFTGATE_LOG_LEVEL there.
	Environ []string
	// Flags maps keys, such as "log.level", to their values as typed.
	Flags map[string]string
	// Unknown, if set, hears of each DRAFTGATE_ variable that names no option.
	// That is not an error, as other programs share the environment.
	Unknown func(variable string)
}

// Load returns the defaults as the sources change them. Its error has a line for each fault in any of them.
func Load(from Sources) (Config, error) {
	c := Default()
	l := loader{fields: map[string]any{}}
	l.addFields("", reflect.ValueOf(&c).Elem())
	if from.File != "" {
		table, err := readTOML(from.File)
		if err != nil {
			return c, err
		}
		l.setTable(from.File+": ", "", table, map[string]bool{})
	}
	l.setVariables(from.Environ, from.Unknown)
	for _, key := range slices.Sorted(maps.Keys(from.Flags)) {
		l.set(key, key, from.Flags[key])
	}
	c.Log.Level = strings.ToLower(c.Log.Level)
	c.Log.Format = strings.ToLower(c.Log.Format)
	for i, name := range c.Devices {
		c.Devices[i] = strings.ToLower(name)
	}
	err := errors.Join(append(l.faults, c.Validate())...)
	return c, err
}

func readTOML(path string) (map[string]any, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, int64(maxFileBytes)+1))
	if err != nil {
		return nil, err
	}
	if Bytes(len(text)) > maxFileBytes {
		return nil, fmt.Errorf("%s is over %v, expected a TOML file of options", path, maxFileBytes)
	}
	var table map[string]any
	if err := toml.Unmarshal(text, &table); err != nil {
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := at.Position()
			return nil, fmt.Errorf("%s, line %d, column %d: %w", path, line, column, err)
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return table, nil
}

// loader sets options from text, so that every source reads a value the same way.
type loader struct {
	// fields maps each key to a pointer into the Config.
	fields map[string]any
	faults []error
}

func (l *loader) addFields(prefix string, section reflect.Value) {
	for field, value := range section.Fields() {
		key := prefix + field.Tag.Get("toml")
		if value.Kind() == reflect.Struct {
			l.addFields(key+".", value)
		} else {
			l.fields[key] = value.Addr().Interface()
		}
	}
}

func (l *loader) setTable(file, prefix string, table map[string]any, seen map[string]bool) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		key := prefix + strings.ToLower(name)
		if section, ok := table[name].(map[string]any); ok {
			l.setTable(file, key+".", section, seen)
			continue
		}
		if seen[key] {
			l.faults = append(l.faults, fmt.Errorf("%s%.60q is given twice, in different letter case", file, key))
		}
		seen[key] = true
		printableKey := strings.Trim(strconv.Quote(key), `"`)
		l.set(file+printableKey, key, asText(table[name]))
	}
}

func asText(value any) string {
	switch value := value.(type) {
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = asText(item)
		}
		return strings.Join(items, ",")
	case float64:
		// A float that is too large to be exact keeps its exponent, so that no count or seed takes it.
		if max(value, -value) < 1<<53 {
			return strconv.FormatFloat(value, 'f', -1, 64)
		}
	}
	return fmt.Sprint(value)
}

func (l *loader) setVariables(environ []string, unknown func(string)) {
	keys := map[string]string{}
	for key := range l.fields {
		keys[envPrefix+strings.ToUpper(strings.ReplaceAll(key, ".", "_"))] = key
	}
	for _, variable := range environ {
		name, text, _ := strings.Cut(variable, "=")
		key, known := keys[name]
		switch {
		case text == "" || slices.Contains(pythonVariables, name):
		case known:
			l.set(name, key, text)
		case unknown != nil && strings.HasPrefix(name, envPrefix):
			unknown(name)
		}
	}
}

// set reports a fault under the name that the source has for the key.
func (l *loader) set(name, key, text string) {
	field, known := l.fields[key]
	if !known {
		options := strings.Join(l.keysLike(key), ", ")
		l.faults = append(l.faults, fmt.Errorf("%s is not an option, expected one of %s", name, options))
		return
	}
	if err := parse(field, strings.TrimSpace(text)); err != nil {
		l.faults = append(l.faults, fmt.Errorf("%s is %.40q, %w", name, text, err))
	}
}

// keysLike lists the keys of the same section or, if there is no such section, all of them.
func (l *loader) keysLike(key string) []string {
	all := slices.Sorted(maps.Keys(l.fields))
	section, _, _ := strings.Cut(key, ".")
	inOtherSection := func(other string) bool { return !strings.HasPrefix(other, section+".") }
	if near := slices.DeleteFunc(slices.Clone(all), inOtherSection); len(near) > 0 {
		return near
	}
	return all
}

// parse leaves the field as it was if the text is bad.
func parse(field any, text string) error {
	switch field := field.(type) {
	case *string:
		*field = text
	case *bool:
		b, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return errors.New("expected true or false")
		}
		*field = b
	case *[]string:
		*field = strings.Split(text, ",")
		for i, item := range *field {
			(*field)[i] = strings.TrimSpace(item)
		}
	case *int:
		n, err := strconv.Atoi(text)
		if err != nil {
			return errors.New("expected a whole number")
		}
		*field = n
	case **uint64:
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return errors.New("expected a whole number from 0 to 18446744073709551615")
		}
		*field = &n
	case *time.Duration:
		d, err := time.ParseDuration(text)
		if err != nil {
			return errors.New(`expected a duration with its unit, such as "30s" or "10m"`)
		}
		*field = d
	case *Bytes:
		return field.UnmarshalText([]byte(text))
	default:
		panic(fmt.Sprintf("config: no parser for an option of type %T", field))
	}
	return nil
}
