# Writes OUTPUT, a source that defines page_template() as page/index.html with its style and scripts.
file(READ ${CMAKE_CURRENT_LIST_DIR}/page/index.html page)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page/style.css STYLE)
foreach(name IN ITEMS common treemap tables graph main)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/page/${name}.js text)
  string(APPEND SCRIPT "${text}\n")
endforeach()
string(CONFIGURE "${page}" page @ONLY)
file(WRITE ${OUTPUT} "#include <netfold/cli/report/page.h>
std::string_view netfold::detail::page_template() { return R\"netfold(${page})netfold\"; }
")
