// Command api prints the exported API of the module in the current folder, one
// promise a line. A change is compatible if it takes no line away.
package main

import (
	"fmt"
	"go/types"
	"log"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, "./...")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		log.Fatal("the packages do not load: ", err)
	}
	var lines []string
	for _, p := range loaded {
		if p.Name == "main" || strings.Contains(p.PkgPath, "/internal/") {
			continue
		}
		for _, name := range p.Types.Scope().Names() {
			if object := p.Types.Scope().Lookup(name); object.Exported() {
				for _, promise := range promises(object) {
					lines = append(lines, strings.TrimPrefix(p.PkgPath, p.Module.Path+"/")+": "+promise)
				}
			}
		}
	}
	slices.Sort(lines)
	fmt.Println(strings.Join(lines, "\n"))
}

// spell leaves out the names of parameters, which may change.
func spell(t types.Type) string {
	if s, isFunc := t.(*types.Signature); isFunc {
		unnamed := func(list *types.Tuple) *types.Tuple {
			var variables []*types.Var
			for v := range list.Variables() {
				variables = append(variables, types.NewParam(0, nil, "", v.Type()))
			}
			return types.NewTuple(variables...)
		}
		t = types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	}
	return types.TypeString(t, (*types.Package).Name)
}

func promises(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %v", object.Name(), spell(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return typePromises(object.Name(), object.Type())
	}
	return []string{object.Name() + " " + spell(object.Type())}
}

func typePromises(name string, t types.Type) []string {
	fields, isStruct := t.Underlying().(*types.Struct)
	// An interface is one line, as a new method breaks those who implement it.
	lines := []string{"type " + name + " " + spell(t.Underlying())}
	if isStruct {
		lines[0] = "type " + name + " struct"
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, name+"."+field.Name()+" "+spell(field.Type()))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, name+"."+method.Obj().Name()+" "+spell(method.Type()))
		}
	}
	return lines
}
