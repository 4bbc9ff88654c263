{grammars: [nested.lark, comment.lark, "nested.lark:lexer=dynamic"], length: 6, decoder: ar, samples: 20}
