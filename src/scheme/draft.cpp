#include "scheme/draft.hpp"

#include "numeric/float_mode.hpp"

namespace fp4lab::detail {

SchemeDraft& SchemeDraft::give(Field field) {
  given.set(key_index(field));
  const bool ends_transform = field == Field(&SchemeSpec::rht) && values.rht == 0;
  return ends_transform ? unset(&SchemeSpec::signs) : *this;
}

SchemeDraft& SchemeDraft::copy(Field field, const SchemeSpec& from) {
  copy_field(field, from, values);
  return give(field);
}

SchemeDraft& SchemeDraft::read(const Key& key, std::string_view text) {
  const numeric::DefaultFloatMode float_mode;
  key.read(values, text);
  return give(key.field);
}

SchemeDraft& SchemeDraft::unset(Field field) {
  given.reset(key_index(field));
  return *this;
}

}  // namespace fp4lab::detail
